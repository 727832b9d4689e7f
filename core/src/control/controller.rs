//! The handle whose sizes and source are known at compile time.

use core::fmt;

use super::engine::{Engine, Machine};
use super::storage::{Buffers, Storage};
use crate::config::Config;
use crate::cpu::state::PerCpu;
use crate::error::Error;
use crate::ring::memory::Page;
use crate::source::context::{Context, Outcome};
use crate::source::driver::Pmu;
use crate::source::unwind::Unwind;

/// Collects from a source `P` on up to `CPUS` CPUs, into static buffers of up to `PAGES` pages.
///
/// It has the calls of a [`Profiler`](crate::Profiler). Its interrupt path is compiled into the
/// kernel's handler, which is the cheapest way in an optimised kernel and the dearest in another.
pub struct Controller<P: Pmu + 'static, const CPUS: usize, const PAGES: usize> {
    pmu: P,
    pub(super) storage: &'static Storage<P, CPUS, PAGES>,
    /// A load is cheaper than multiplying by the size of a CPU's storage.
    cpus: [&'static PerCpu<P, [Page; PAGES]>; CPUS],
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Pairs a source with its storage. It touches neither.
    #[allow(clippy::indexing_slicing, reason = "there are `CPUS` of both, and at least one")]
    pub const fn new(pmu: P, storage: &'static Storage<P, CPUS, PAGES>) -> Self {
        let (mut cpus, mut cpu) = ([&storage.cpus[0]; CPUS], 0);
        while cpu < CPUS {
            cpus[cpu] = &storage.cpus[cpu];
            cpu += 1;
        }
        Self { pmu, storage, cpus }
    }

    /// Sets up a new, empty trace of `config`, with `buffer_pages` pages for each CPU.
    ///
    /// # Errors
    /// If a CPU is started, the last trace is being read, `config` has no events, or
    /// `buffer_pages` is 0 or more than `PAGES`. The last trace is then kept.
    pub fn create(&self, buffer_pages: usize, config: &Config) -> Result<(), Error> {
        self.storage().create(buffer_pages, config, self.pmu.now())
    }

    /// The number of buffers: one for each CPU.
    pub const fn num_traces(&self) -> usize {
        CPUS
    }

    /// Serves the PMU's overflow interrupt, as [`Profiler::interrupt`](crate::Profiler::interrupt)
    /// does.
    #[inline(always)]
    pub fn interrupt<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        let Some(state) = self.cpu(cpu) else { return Outcome::FOREIGN };
        state.interrupt(&self.pmu, context)
    }

    /// Tells of a timer tick, as [`Profiler::tick`](crate::Profiler::tick) does.
    #[inline]
    pub fn tick<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        let Some(state) = self.cpu(cpu) else { return Outcome::FOREIGN };
        state.tick(&self.pmu, context)
    }

    /// It cannot fail, but has the shape of a [`Profiler`](crate::Profiler)'s.
    #[inline]
    pub(super) fn engine(&self, _cpu: usize) -> Result<&dyn Engine, Error> {
        Ok(self)
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Machine for Controller<P, CPUS, PAGES> {
    type Pmu = P;

    fn pmu(&self) -> &P {
        &self.pmu
    }

    #[inline]
    fn cpu(&self, cpu: usize) -> Option<&PerCpu<P>> {
        Some(*self.cpus.get(cpu)?)
    }

    fn storage(&self) -> &dyn Buffers {
        self.storage
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> fmt::Debug for Controller<P, CPUS, PAGES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("storage", self.storage).finish_non_exhaustive()
    }
}
