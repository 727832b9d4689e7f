//! A guest, and what is known of it before any sample.

use std::path::Path;

use anyhow::Result;
use perfmon_count::Sight;

use super::code::Code;
use super::cpus::Cpus;
use super::delays::Delays;
use super::events::Events;
use super::memory::Ram;
use crate::formats::gdb::{Dialect, Remote};
use crate::sample::names::Names;
use crate::symbols::Places;
use crate::text::tell;

pub struct Guest {
    pub remote: Remote,
    pub cpus: Cpus,
    pub ram: Option<Ram>,
    pub code: Code,
    /// The host's thread of each CPU, if this is QEMU.
    pub threads: Vec<String>,
    pub delays: Delays,
    events: Option<Events>,
}

impl Guest {
    /// It is left paused. `line` is where its QEMU has connected to, if we started that.
    pub fn new(
        mut remote: Remote,
        places: &Places,
        line: Option<&Path>,
        is_from_reset: bool,
    ) -> Result<Self> {
        let cpus = Cpus::new(&mut remote)?;
        let names = Names::new(places, cpus.arch, 0, Sight::Glimpses, is_from_reset)?;
        let ram = match remote.dialect {
            Dialect::Qemu => Some(Ram::by_monitor()),
            Dialect::Process => Some(Ram::Anywhere),
            Dialect::Probe => names.given_kernel().map(|(file, bias)| Ram::of_file(file, bias)),
        };
        if ram.is_none() {
            tell("this stub cannot tell RAM from devices, so with no --elf no stack is read");
        }
        let is_qemu = remote.dialect == Dialect::Qemu;
        let listed = is_qemu.then(|| remote.line.ask_monitor("info cpus")).transpose()?.flatten();
        let words = listed.iter().flat_map(|text| text.split_whitespace());
        let threads =
            Vec::from_iter(words.filter_map(|it| it.strip_prefix("thread_id=")).map(String::from));
        let delays = line.and_then(|line| Delays::new(&threads, line)).unwrap_or_default();
        let events = line.map(Events::beside).transpose()?.flatten();
        Ok(Self { remote, cpus, ram, code: Code::new(names), threads, delays, events })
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
