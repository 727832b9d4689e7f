//! The pausing method: stops the guest through a GDB stub again and again, and reads its CPUs.

mod address;
mod caveats;
mod code;
mod cpus;
mod delays;
mod events;
mod guest;
mod memory;
mod sampler;
mod schedule;
mod stacks;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use address::Address;
use anyhow::{Context, Result};
use guest::Guest;
use sampler::Sampler;
#[cfg(feature = "_fuzzing")]
pub use {cpus::Cpus, memory::Memory, memory::Ram};

use crate::formats::gdb::{Dialect, Ended, Remote, Silent};
use crate::os::signals::uninterrupted;
use crate::symbols::Places;
use crate::text::tell;

const DEFAULT_RATE: u32 = 1000;
/// A halt through a probe takes milliseconds, in which the rest of the board runs on.
const PROBES_RATE: u32 = 20;

enum Stage {
    Unconnected,
    /// The path is where a QEMU that we started has connected to. That one may take its time.
    Greeted(Box<Remote>, Option<PathBuf>),
    /// The guest runs towards the start of the profile.
    Waiting(Box<Guest>),
    Sampling(Box<Sampler>),
}

/// Samples one guest.
pub struct Pauser {
    /// What to call the stub.
    place: String,
    rate: Option<u32>,
    places: Places,
    /// It is kept until sampling starts.
    file: Option<File>,
    stage: Stage,
    pub has_written_samples: bool,
    pub has_ended: bool,
}

impl Pauser {
    pub fn new(place: String, rate: Option<u32>, places: Places, file: File) -> Self {
        Self {
            place,
            rate,
            places,
            file: Some(file),
            stage: Stage::Unconnected,
            has_written_samples: false,
            has_ended: false,
        }
    }

    pub fn needs_stub(&self) -> bool {
        matches!(self.stage, Stage::Unconnected) && !self.has_ended
    }

    /// Takes the stub, and lets its guest run. It is sampled once the profile `is_open`.
    pub fn connect(&mut self, socket: OwnedFd, is_open: bool) -> Result<()> {
        let path = events::own_path(&socket);
        let greeted = Remote::new(socket).map(|it| self.stage = Stage::Greeted(it.into(), path));
        self.judge(greeted)?;
        self.work(is_open).map(drop)
    }

    /// Does what is due, and says how soon something will be again.
    pub fn work(&mut self, is_open: bool) -> Result<Duration> {
        if !self.has_ended {
            // Ctrl-Z must not suspend us while the guest is paused.
            let worked = uninterrupted(|| self.step(is_open));
            self.judge(worked)?;
        }
        let Stage::Sampling(sampler) = &self.stage else { return Ok(Duration::MAX) };
        self.has_written_samples = sampler.has_written_samples;
        Ok(match self.has_ended {
            true => Duration::MAX,
            false => sampler.due.saturating_duration_since(Instant::now()),
        })
    }

    /// A guest that ends is no failure, and neither is a QEMU that is suspended.
    fn judge(&mut self, result: Result<()>) -> Result<()> {
        let (Err(error), place) = (result, &self.place) else { return Ok(()) };
        if let Stage::Sampling(sampler) = &mut self.stage
            && sampler.guest.remote.dialect == Dialect::Qemu
            && error.is::<Silent>()
        {
            tell(format_args!("{place} does not answer; sampling goes on when it does"));
            return sampler.flush();
        }
        self.has_ended = true;
        match &mut self.stage {
            // The launcher may go on for long.
            Stage::Sampling(sampler) if error.is::<Ended>() => sampler.flush(),
            Stage::Sampling(_) => Err(error.context(format!("{place} failed"))),
            _ if error.is::<Ended>() => Ok(()),
            _ => Err(error.context(format!("cannot use {place}"))),
        }
    }

    fn step(&mut self, is_open: bool) -> Result<()> {
        match &mut self.stage {
            Stage::Unconnected => Ok(()),
            Stage::Greeted(remote, Some(_)) if !remote.has_answered() => Ok(()),
            Stage::Waiting(guest) if !is_open => guest.remote.look().map(drop),
            Stage::Greeted(..) | Stage::Waiting(_) => self.advance(is_open),
            Stage::Sampling(sampler) if Instant::now() < sampler.due => Ok(()),
            Stage::Sampling(sampler) => sampler.pause(),
        }
    }

    fn advance(&mut self, is_open: bool) -> Result<()> {
        let mut guest = match std::mem::replace(&mut self.stage, Stage::Unconnected) {
            Stage::Greeted(remote, path) => {
                Guest::new(*remote, &self.places, path.as_deref(), path.is_some() && is_open)?
            }
            Stage::Waiting(guest) => *guest,
            Stage::Unconnected | Stage::Sampling(_) => unreachable!("neither advances"),
        };
        if !is_open {
            guest.resume()?;
            self.stage = Stage::Waiting(guest.into());
            return Ok(());
        }
        let usual = if guest.remote.dialect == Dialect::Probe { PROBES_RATE } else { DEFAULT_RATE };
        let interval = Duration::from_secs(1) / self.rate.unwrap_or(usual);
        let file = self.file.take().context("it has been used")?;
        self.stage = Stage::Sampling(Sampler::start(guest, file, interval)?.into());
        Ok(())
    }

    /// `None` until there is a sample.
    pub fn summary(&self) -> Option<String> {
        let Stage::Sampling(sampler) = &self.stage else { return None };
        (sampler.samples != 0).then(|| sampler.summary())
    }

    /// Ends the trace and leaves the guest. Returns the trace's size.
    pub fn finish(self) -> Result<u64> {
        let Stage::Sampling(sampler) = self.stage else { return Ok(0) };
        sampler.finish()
    }
}
