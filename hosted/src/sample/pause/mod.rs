//! The pausing method: stops the guest through a GDB stub again and again, and reads its CPUs.

mod address;
mod cpus;
mod kernel;
mod memory;
mod sampler;
mod stacks;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

pub use address::Address;
use anyhow::{Context, Result};
pub use kernel::Kernel;
use sampler::{Guest, Sampler};
#[cfg(feature = "_fuzzing")]
pub use {cpus::Cpus, memory::Memory, memory::RamPages};

use crate::formats::gdb::{Connection, Ended};

/// A kill loses at most this much of the trace.
const FLUSH: Duration = Duration::from_millis(250);

/// Samples one guest.
pub struct Pauser {
    /// What to call the stub.
    place: String,
    interval: Duration,
    /// Until sampling starts.
    unused: Option<(Option<Kernel>, File)>,
    /// The stub of a guest that runs towards the start of the profile.
    waiting: Option<Connection>,
    sampler: Option<Sampler>,
    due: Instant,
    flushed: Instant,
    pub has_written_samples: bool,
    pub has_ended: bool,
}

impl Pauser {
    pub fn new(place: String, rate: u32, kernel: Option<Kernel>, file: File) -> Self {
        Self {
            place,
            interval: Duration::from_secs(1) / rate,
            unused: Some((kernel, file)),
            waiting: None,
            sampler: None,
            due: Instant::now(),
            flushed: Instant::now(),
            has_written_samples: false,
            has_ended: false,
        }
    }

    pub fn needs_stub(&self) -> bool {
        self.unused.is_some() && self.waiting.is_none() && !self.has_ended
    }

    /// Takes the stub, and lets its guest run. It is sampled once the profile `is_open`.
    pub fn connect(&mut self, socket: OwnedFd, is_open: bool) -> Result<()> {
        let mut stub = Connection::new(socket);
        let connected = if is_open {
            self.start(stub)
        } else {
            stub.queue("c");
            self.waiting.insert(stub).flush()
        };
        self.judge(connected)
    }

    /// Does what is due, and says how soon something will be again.
    pub fn work(&mut self, is_open: bool) -> Result<Duration> {
        if !self.has_ended {
            let worked = self.step(is_open);
            self.judge(worked)?;
        }
        Ok(match self.sampler.is_some() && !self.has_ended {
            true => self.due.saturating_duration_since(Instant::now()),
            false => Duration::MAX,
        })
    }

    /// A guest that ends is no failure.
    fn judge(&mut self, result: Result<()>) -> Result<()> {
        self.has_ended |= result.is_err();
        match (result, &mut self.sampler) {
            (Err(error), None) if error.is::<Ended>() => Ok(()),
            // The launcher may go on for long.
            (Err(error), Some(sampler)) if error.is::<Ended>() => {
                self.has_written_samples = sampler.samples != 0;
                sampler.flush()
            }
            (result, Some(_)) => result.with_context(|| format!("{} failed", self.place)),
            (result, None) => result.with_context(|| format!("cannot use {}", self.place)),
        }
    }

    /// The guest is stopped.
    fn start(&mut self, stub: Connection) -> Result<()> {
        let (kernel, file) = self.unused.take().context("it has been used")?;
        let longest_weight = (4 * self.interval).max(FLUSH);
        self.sampler = Some(Sampler::start(Guest::new(stub, kernel)?, file, longest_weight)?);
        self.flushed = Instant::now();
        self.schedule();
        Ok(())
    }

    /// Intervals are random, so that they cannot fall into step with the guest's own timer.
    fn schedule(&mut self) {
        self.due = Instant::now() + self.interval.mul_f64(0.5 + fastrand::f64());
    }

    fn step(&mut self, is_open: bool) -> Result<()> {
        if let Some(mut stub) = self.waiting.take_if(|_| is_open) {
            stub.queue_interrupt();
            self.start(stub)?;
        }
        if let Some(stub) = &mut self.waiting {
            stub.take_stop()?;
        }
        let Some(sampler) = self.sampler.as_mut().filter(|_| Instant::now() >= self.due) else {
            return Ok(());
        };
        sampler.sample()?;
        if self.flushed.elapsed() >= FLUSH {
            sampler.flush()?;
            (self.flushed, self.has_written_samples) = (Instant::now(), sampler.samples != 0);
        }
        self.schedule();
        Ok(())
    }

    /// `None` until there is a sample.
    pub fn summary(&self) -> Option<String> {
        self.sampler.as_ref().filter(|sampler| sampler.samples != 0).map(Sampler::summary)
    }

    /// Ends the trace and leaves the guest. Returns the trace's size.
    pub fn finish(self) -> Result<u64> {
        self.sampler.map_or(Ok(0), Sampler::finish)
    }
}
