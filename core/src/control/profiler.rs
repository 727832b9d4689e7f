//! The handle that is lent its memory and its source at run time.

use core::fmt;
use core::ops::Deref;

use super::engine::Engine;
use super::gate::{Entered, Gate};
use super::loan::{self, Installed, LendError, Loan, Source};
use crate::config::Config;
use crate::error::Error;
use crate::format::record::Record;
use crate::ring::snapshot::Snapshot;
use crate::source::context::{Context, Outcome};
use crate::source::unwind::{AnyStack, Unwind};

/// Collects samples into memory that the kernel lends it.
///
/// Until it has memory, its calls do nothing or return [`Error::NoMemory`], so a kernel's hooks
/// need no condition. Its code is compiled in perfmon's own crates, so it stays fast in a kernel
/// that is not optimised, if they are.
///
/// The kernel numbers its CPUs from 0. A call that takes a `cpu` has to run on that CPU, and must
/// not be moved to another or be preempted for long. A wrong number gives a wrong profile or an
/// error, and never undefined behaviour.
pub struct Profiler {
    gate: Gate<Installed>,
}

/// The engine of a [`Profiler`], whose memory stays lent while this lives.
pub(super) struct Lent<'a>(Entered<'a, Installed>);

impl Deref for Lent<'_> {
    type Target = dyn Engine;

    fn deref(&self) -> &Self::Target {
        self.0.sampler()
    }
}

impl Profiler {
    /// A profiler with no memory yet.
    pub const fn new() -> Self {
        Self { gate: Gate::new() }
    }

    /// The bytes to [`lend`](Self::lend) with a source `S`, to give each of `cpus` CPUs a buffer of
    /// `pages` pages of 4 KiB. Beyond the pages that is about 64 KiB, up to 12 KiB for each CPU, and
    /// a 32nd of the pages for names.
    pub const fn bytes_needed<S: Source>(cpus: usize, pages: usize) -> usize {
        loan::bytes_needed::<S>(cpus, pages)
    }

    /// Gives the profiler its `source`, and `memory` to share out among `cpus` CPUs. The memory may
    /// have any alignment and content. No CPU uses more than 256 MiB of it.
    ///
    /// # Errors
    /// If the profiler has memory already, or `memory` is too small. The error gives it back.
    pub fn lend(
        &self,
        source: impl Source,
        cpus: usize,
        memory: &'static mut [u8],
    ) -> Result<(), LendError> {
        let Some(fill) = self.gate.vacancy() else {
            return Err(LendError { error: Error::HasMemory, memory });
        };
        source.install(Loan { memory, cpus }).map(fill)
    }

    /// Gives the memory back, zeroed. The trace and all names are gone with it.
    ///
    /// # Errors
    /// [`Error::Started`] if a CPU is collecting. [`Error::Busy`] while another call is under way
    /// or the trace is being sent: call again later. The profiler may then refuse new calls already.
    pub fn reclaim(&self) -> Result<&'static mut [u8], Error> {
        // The lock is never released, so that no CPU can start before the gate has closed.
        let retire = |installed: &Installed| {
            installed.sampler().buffers().while_stopped().map(core::mem::forget)
        };
        self.gate.close(retire).map(Installed::into_memory)
    }

    /// The pages of each CPU's buffer, or 0 with no memory.
    pub fn pages(&self) -> usize {
        self.engine(0).map_or(0, |engine| engine.buffers().pages())
    }

    /// Sets up a new, empty trace of `config`.
    ///
    /// # Errors
    /// If a CPU is started, the last trace is being read, or `config` has no events. The last trace
    /// is then kept.
    pub fn create(&self, config: &Config) -> Result<(), Error> {
        let engine = self.engine(0)?;
        engine.buffers().create(engine.buffers().pages(), config, engine.now())
    }

    /// Serves the PMU's overflow interrupt on `cpu`, which is the CPU that this runs on.
    ///
    /// It takes no lock, cannot panic and is bounded in time and stack. It may be an NMI that
    /// lands inside any other call of this crate. Call it before the end-of-interrupt.
    #[inline(always)]
    pub fn interrupt<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        match U::WALKS {
            true => self.serve_interrupt(cpu, &context.with_any_stack()),
            false => self.serve_interrupt_without_stack(cpu, &context.without_stack()),
        }
    }

    /// Tells of a timer tick on `cpu`, which is the CPU that this runs on.
    ///
    /// The timer source takes its samples here, multiplexed events take turns, a stream's commit
    /// deadline is checked, and a PMU whose interrupt was lost is made to send another. A kernel
    /// that needs none of these need not call it. It gives the same guarantees as
    /// [`interrupt`](Self::interrupt).
    #[inline(always)]
    pub fn tick<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        self.serve_tick(cpu, &context.with_any_stack())
    }

    /// Passes on the records that the buffer of `cpu` holds now. Any CPU may call it at any time.
    ///
    /// While another call of it is under way, it needs about 500 bytes more stack.
    pub fn for_each_record(&self, cpu: usize, mut each: impl FnMut(&Record<'_>)) {
        self.read_records(cpu, &mut each);
    }

    fn read_records(&self, cpu: usize, each: &mut dyn FnMut(&Record<'_>)) {
        if let Ok(engine) = self.engine(cpu)
            && let Some(snapshot) = &engine.buffers().snapshot(cpu)
        {
            match engine.buffers().shared().room.try_lock() {
                Some(mut room) => room.open(snapshot).records.for_each_sound(each),
                None => read_on_stack(snapshot, each),
            }
        }
    }

    fn serve_interrupt_without_stack(&self, cpu: usize, context: &Context) -> Outcome {
        let Some(installed) = self.gate.enter(cpu) else { return Outcome::FOREIGN };
        installed.sampler().interrupt_without_stack(cpu, context)
    }

    fn serve_interrupt(&self, cpu: usize, context: &Context<AnyStack<'_>>) -> Outcome {
        let Some(installed) = self.gate.enter(cpu) else { return Outcome::FOREIGN };
        installed.sampler().interrupt(cpu, context)
    }

    fn serve_tick(&self, cpu: usize, context: &Context<AnyStack<'_>>) -> Outcome {
        let Some(installed) = self.gate.enter(cpu) else { return Outcome::FOREIGN };
        installed.sampler().tick(cpu, context)
    }

    pub(super) fn engine(&self, cpu: usize) -> Result<Lent<'_>, Error> {
        self.gate.enter(cpu).map(Lent).ok_or(Error::NoMemory)
    }
}

#[inline(never)]
fn read_on_stack(snapshot: &Snapshot<'_>, each: &mut dyn FnMut(&Record<'_>)) {
    snapshot.buffer().records().for_each_sound(each);
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("pages", &self.pages()).finish_non_exhaustive()
    }
}
