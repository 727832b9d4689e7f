//! The trace that is being taken, by either method.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::HumanBytes;

use super::options::Options;
use super::pause::{Kernel, Pauser};
use crate::os::output::{Destination, Draft};
use crate::symbols::Binary;
use crate::text::tell;

pub struct Recording {
    pauser: Pauser,
    pub draft: Draft,
    /// The QEMUs whose guests it is of, by their numbers.
    pub qemus: Vec<usize>,
}

impl Recording {
    pub fn by_pausing(
        options: &Options,
        kernel: Option<Binary>,
        destination: &Destination,
    ) -> Result<Self> {
        if kernel.is_none() {
            tell(
                "with no ELF file, stacks need frame pointers and a report has no names; give --elf",
            );
        }
        let place = match &options.gdb {
            Some(address) => format!("the GDB stub at {address}"),
            None => "QEMU's GDB stub".into(),
        };
        let (draft, file) = Draft::new(destination)?;
        let kernel = kernel.map(|file| Kernel::new(file, options.load_bias));
        let pauser = Pauser::new(place, options.freq, kernel, file);
        Ok(Self { pauser, draft, qemus: Vec::new() })
    }

    pub fn needs_stub(&self) -> bool {
        self.pauser.needs_stub()
    }

    pub fn connect(&mut self, stub: OwnedFd, is_open: bool) -> Result<()> {
        self.pauser.connect(stub, is_open)
    }

    /// Does what is due, and says how long it can then be left alone.
    pub fn work(&mut self, is_open: bool) -> Result<Duration> {
        let idle = self.pauser.work(is_open)?;
        if self.pauser.has_written_samples {
            self.draft.keep()?;
        }
        Ok(idle)
    }

    pub fn has_lost_its_stub(&self) -> bool {
        self.pauser.has_ended
    }

    /// `None` while it holds nothing.
    pub fn summary(&self) -> Option<String> {
        self.pauser.summary()
    }

    /// Saves it if it holds anything, and says whether it did.
    pub fn finish(mut self, destination: &Destination) -> Result<bool> {
        let Some(summary) = self.summary() else { return Ok(false) };
        let size = self.pauser.finish().with_context(|| destination.failure())?;
        self.draft.keep()?;
        tell(format_args!("saved {destination}: {summary}, {}", HumanBytes(size)));
        Ok(true)
    }
}
