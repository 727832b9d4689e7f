//! A guest, and what is known of it before any sample.

use std::path::Path;

use anyhow::{Result, ensure};

use super::cpus::Cpus;
use super::events::Events;
use super::kernel::Kernel;
use super::memory::Ram;
use crate::formats::gdb::{Dialect, Remote};
use crate::text::tell;

pub struct Guest {
    pub remote: Remote,
    pub cpus: Cpus,
    pub ram: Option<Ram>,
    pub kernel: Option<Kernel>,
    events: Option<Events>,
}

impl Guest {
    /// It is left paused. `line` is where its QEMU has connected to, if we started that.
    pub fn new(mut remote: Remote, kernel: Option<Kernel>, line: Option<&Path>) -> Result<Self> {
        let cpus = Cpus::new(&mut remote)?;
        if let Some(Kernel { file, .. }) = &kernel {
            let (path, arch) = (file.path.display(), cpus.arch.name());
            ensure!(file.may_be_for(cpus.arch), "its guest is of {arch}, and {path} is not");
        }
        let ram = match remote.dialect {
            Dialect::Qemu => Some(Ram::by_monitor()),
            Dialect::Process => Some(Ram::Anywhere),
            Dialect::Probe => kernel.as_ref().map(|it| Ram::of_file(&it.file, it.load_bias)),
        };
        if ram.is_none() {
            tell("this stub cannot tell RAM from devices, so with no --elf no stack is read");
        }
        let events = line.map(Events::beside).transpose()?.flatten();
        Ok(Self { remote, cpus, ram, kernel, events })
    }

    /// Ends a pause of ours, unless the guest has asked to stop for good.
    pub fn resume(&mut self) -> Result<()> {
        if let Some(events) = &mut self.events {
            // QEMU deals with the guest's request before it reads this one.
            self.remote.line.ask("qC")?;
            if events.has_stopped() {
                self.remote.hold();
            }
        }
        self.remote.resume()
    }
}
