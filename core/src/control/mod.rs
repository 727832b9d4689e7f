//! The kernel's handle on everything: set-up, start and stop.

mod counters;
mod drain;
mod hooks;
mod interrupt;
mod self_test;
mod storage;
mod trace;

use core::fmt;
use core::sync::atomic::Ordering;

pub use counters::Counters;
pub use drain::{Drain, DrainStatus};
pub use self_test::Fault;
pub use storage::Storage;
use storage::{PerCpu, Request};
pub use trace::Trace;

use crate::config::Config;
use crate::cpu::Session;
use crate::error::Error;
use crate::format::buffer::layout::status;
use crate::format::record::Properties;
use crate::linked;
use crate::source::driver::Pmu;
use crate::source::unwind::NoStack;

/// Collects from a source `P` on up to `CPUS` CPUs, into buffers of up to `PAGES` pages.
///
/// The kernel numbers its CPUs from 0. A call that takes a `cpu` has to run on that CPU, and must
/// not be moved to another or be preempted for long. A wrong number gives a wrong profile or an
/// error, and never undefined behaviour.
pub struct Controller<P: Pmu + 'static, const CPUS: usize, const PAGES: usize> {
    pmu: P,
    storage: &'static Storage<P, CPUS, PAGES>,
    /// A load is cheaper than multiplying by the size of a CPU's storage.
    cpus: [&'static PerCpu<P, PAGES>; CPUS],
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

    /// Whether the source works on `cpu`.
    pub fn is_supported(&self, cpu: usize) -> bool {
        self.properties(cpu).is_ok()
    }

    /// What the source can do on `cpu`, or why it can do nothing.
    pub fn properties(&self, cpu: usize) -> Result<Properties, Error> {
        self.with_session(cpu, |_, session| {
            if session.running {
                return Ok(self.pmu.properties(&session.hardware));
            }
            Ok(self.pmu.properties(&self.pmu.probe()?))
        })
    }

    /// Sets up a new, empty trace of `config`, with `buffer_pages` pages for each CPU.
    ///
    /// # Errors
    /// If a CPU is started, the last trace is being read, `config` has no events, or
    /// `buffer_pages` is 0 or more than `PAGES`. The last trace is then kept.
    pub fn create(&self, buffer_pages: usize, config: &Config) -> Result<(), Error> {
        match buffer_pages {
            _ if config.events().is_empty() => return Err(Error::NoEvents),
            0 => return Err(Error::BufferTooSmall { pages: 0, needed: 1 }),
            pages if pages > PAGES => {
                return Err(Error::BufferTooLarge { pages, available: PAGES });
            }
            _ => {}
        }
        let mut request = self.storage.request.try_write().ok_or(Error::Busy)?;
        if let Some(cpu) = (0..CPUS).find(|cpu| self.is_started(*cpu)) {
            return Err(Error::Started { cpu });
        }
        let rings = || self.storage.cpus.iter().map(PerCpu::ring);
        let locked = rings().take_while(|ring| ring.lock()).count();
        for ring in rings().take(locked) {
            if locked == CPUS {
                ring.descriptor.status.set(status::EMPTY);
                ring.descriptor.magic.iter().for_each(|word| word.set(0));
            }
            ring.unlock();
        }
        if locked != CPUS {
            return Err(Error::Busy);
        }
        *request = Request { config: config.clone(), pages: buffer_pages };
        let run = self.storage.run.load(Ordering::Relaxed);
        self.storage.run.store(run.wrapping_add(self.pmu.now() as u32 | 1), Ordering::Relaxed);
        Ok(())
    }

    /// Probes `cpu`, empties its buffer and starts collecting on it.
    ///
    /// In [`BufferMode::Stream`](crate::BufferMode) the buffer is not emptied, as with
    /// [`resume`](Self::resume).
    ///
    /// # Errors
    /// If `cpu` is started already, or cannot collect what [`create`](Self::create) was given.
    pub fn start(&self, cpu: usize) -> Result<(), Error> {
        self.begin(cpu, false)
    }

    /// Like [`start`](Self::start), but keeps `cpu`'s records and adds to its totals. Use it when
    /// a CPU comes back online, or to leave a stretch out of the profile.
    pub fn resume(&self, cpu: usize) -> Result<(), Error> {
        self.begin(cpu, true)
    }

    #[inline(never)]
    fn begin(&self, cpu: usize, keep: bool) -> Result<(), Error> {
        let request = self.storage.request.try_read().ok_or(Error::Busy)?;
        let Request { config, pages } = &*request;
        self.with_session(cpu, |state, session| {
            if session.running {
                return Err(Error::Started { cpu });
            }
            if config.events().is_empty() {
                return Err(Error::NoEvents);
            }
            session.prepare(&self.pmu, config, *pages)?;
            let ring = state.ring();
            let keep = keep || linked::is_stream(config.buffer_mode());
            if keep && ring.descriptor.status.acquire() == status::STOPPED {
                session.continue_trace(&self.pmu, ring);
            } else {
                session.begin_trace(&self.pmu, ring, cpu, config, *pages)?;
            }
            state.deferred.while_clearing(|| session.arm(&self.pmu, config));
            state.deferred.set_token(self.pmu.token(&session.hardware));
            self.pmu.resume(&mut session.hardware);
            Ok(())
        })
    }

    /// Stops collecting on `cpu` and records its totals. It does nothing if `cpu` is stopped, or
    /// if it interrupts another call for `cpu`, as a panic handler may.
    pub fn stop(&self, cpu: usize) {
        let _ = self.with_session(cpu, |state, session| {
            if session.running {
                self.pmu.pause(&mut session.hardware);
                let deferred = &state.deferred;
                deferred.while_clearing(|| {
                    session.finish(&self.pmu, state.ring(), || deferred.overflow())
                });
                deferred.set_token(0);
            }
            Ok(())
        });
    }

    /// Whether `cpu` is collecting. Any CPU may ask.
    #[doc(alias = "started")]
    pub fn is_started(&self, cpu: usize) -> bool {
        let status = |state: &PerCpu<P, PAGES>| state.ring().descriptor.status.acquire();
        self.storage.cpus.get(cpu).map(status) == Some(status::RUNNING)
    }

    /// The number of buffers: one for each CPU.
    pub const fn num_traces(&self) -> usize {
        CPUS
    }

    /// What [`create`](Self::create) was last given.
    pub fn config(&self) -> Option<Config> {
        let config = self.storage.request.try_read()?.config.clone();
        (!config.events().is_empty()).then_some(config)
    }

    #[inline(always)]
    fn with_session<T>(
        &self,
        cpu: usize,
        work: impl FnOnce(&PerCpu<P, PAGES>, &mut Session<P>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let state = self.storage.cpus.get(cpu).ok_or(Error::NoSuchCpu { cpu, cpus: CPUS })?;
        let mut session = state.session.try_lock().ok_or(Error::Busy)?;
        let result = work(state, &mut session);
        self.release::<NoStack>(state, session);
        result
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> fmt::Debug for Controller<P, CPUS, PAGES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("storage", self.storage).finish_non_exhaustive()
    }
}
