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

use std::time::Duration;

use anyhow::Result;
pub use options::{Options, Run};
#[cfg(feature = "_fuzzing")]
pub use pause::{Cpus, Memory, Ram};
use session::Session;

use crate::os::inputs::{protect, protect_those_of_command};
use crate::os::output::Destination;
use crate::os::process::Status;
use crate::os::signals::Signals;

pub fn sample(options: &Options) -> Result<Status> {
    profile(options, &mut Vec::new())
}

/// Counts a test. Gives the command's exit status, unless a bound has ended it. What still makes
/// runs differ is added to `varies`.
pub fn count_repeatably(
    run: &Run,
    timeout: Duration,
    varies: &mut Vec<String>,
) -> Result<Option<u8>> {
    let (run, timeout) = (run.clone(), Some(timeout));
    let options = Options { method: None, freq: None, timeout, gdb: None, run, is_test: true };
    Ok(match profile(&options, varies)? {
        Status::Command(status) => Some(status),
        _ => None,
    })
}

fn profile(options: &Options, varies: &mut Vec<String>) -> Result<Status> {
    let required = options.required_method()?;
    protect_those_of_command(&options.run.command);
    options.run.elf.iter().for_each(|elf| protect(elf));
    let destination = Destination::for_trace(&options.run.output)?;
    let signals = Signals::catch()?;
    let session = Session::new(options, &destination, &signals);
    match &options.gdb {
        Some(address) => attached::profile(session, address),
        None => launched::profile(session, required, varies),
    }
}
