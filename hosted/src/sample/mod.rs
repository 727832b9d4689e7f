//! `perfmon sample`: profiles a kernel that has no perfmon in it, under QEMU.

mod attached;
mod bounds;
mod console;
mod count;
mod launched;
mod names;
mod options;
mod pause;
mod recording;
mod session;

use anyhow::Result;
pub use options::Options;
#[cfg(feature = "_fuzzing")]
pub use pause::{Cpus, Memory, Ram};
use session::Session;

use crate::os::inputs::{protect, protect_those_of_command};
use crate::os::output::Destination;
use crate::os::process::Status;
use crate::os::signals::Signals;

pub fn sample(options: &Options) -> Result<Status> {
    let required = options.required_method()?;
    protect_those_of_command(&options.command);
    options.elf.iter().for_each(|elf| protect(elf));
    let destination = Destination::for_trace(&options.output)?;
    let signals = Signals::catch()?;
    let session = Session::new(options, &destination, &signals);
    match &options.gdb {
        Some(address) => attached::profile(session, address),
        None => launched::profile(session, required),
    }
}
