//! What the control path needs of a source and its CPUs, with their types left out.

use super::storage::Buffers;
use crate::cpu::Leaving;
use crate::cpu::state::PerCpu;
use crate::error::Error;
use crate::format::buffer::decode::Packed;
use crate::format::event::Label;
use crate::format::record::Properties;
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::AnyStack;

/// A source, and the state of the CPUs that it serves.
pub(super) trait Machine {
    type Pmu: Pmu;

    fn pmu(&self) -> &Self::Pmu;
    fn cpu(&self, cpu: usize) -> Option<&PerCpu<Self::Pmu>>;
    fn storage(&self) -> &dyn Buffers;

    #[inline(always)]
    fn collecting(&self, cpu: usize) -> Option<&PerCpu<Self::Pmu>> {
        self.cpu(cpu).filter(|state| state.ring().is_running())
    }

    fn existing_cpu(&self, cpu: usize) -> Result<&PerCpu<Self::Pmu>, Error> {
        self.cpu(cpu).ok_or_else(|| Error::NoSuchCpu { cpu, cpus: self.storage().cpus() })
    }
}

/// Any [`Machine`]. The other files of this folder add the logic, in `impl dyn Engine` blocks.
pub(super) trait Engine {
    fn buffers(&self) -> &dyn Buffers;
    fn now(&self) -> u64;
    fn ticks_per_second(&self) -> u64;
    fn interrupts_masked(&self) -> bool;
    fn properties(&self, cpu: usize) -> Result<Properties, Error>;
    fn wiring(&self, cpu: usize) -> Result<&'static str, Error>;
    fn forget_stop(&self, cpu: usize);
    /// With `keep`, a stopped trace goes on.
    fn start_session(&self, cpu: usize, keep: bool) -> Result<(), Error>;
    fn stop(&self, cpu: usize);
    fn switch_task(&self, cpu: usize, task: u64);
    /// Asks `cpu`, from any CPU, to start or to stop.
    fn request(&self, cpu: usize, start: bool);
    /// Obeys a request to stop, and says whether there is one to start.
    fn take_request(&self, cpu: usize) -> bool;
    /// Whether a stop is waiting for the call that it has interrupted.
    fn is_stopping(&self, cpu: usize) -> bool;
    /// If `task` runs on `cpu`, records what it has counted so far.
    fn end_turn(&self, cpu: usize, task: u64);
    /// Writes a note to the buffer of `cpu`, and says whether that could be done.
    fn write_note(&self, cpu: usize, note: &Packed<'_>) -> bool;
    fn count_loss(&self, cpu: usize);
    /// Begins a span that has this `number`, or else ends it.
    fn span(&self, cpu: usize, label: Label, number: Option<u32>);
    fn leave_cpu(&self, cpu: usize, why: Leaving, site: &Context<AnyStack<'_>>);
    fn count_event(
        &self,
        cpu: usize,
        label: Label,
        weight: u64,
        key: u64,
        site: &Context<AnyStack<'_>>,
    );
}

impl<M: Machine> Engine for M {
    fn buffers(&self) -> &dyn Buffers {
        self.storage()
    }

    fn now(&self) -> u64 {
        self.pmu().now()
    }

    fn ticks_per_second(&self) -> u64 {
        self.pmu().ticks_per_second()
    }

    fn interrupts_masked(&self) -> bool {
        self.pmu().interrupts_masked()
    }

    fn properties(&self, cpu: usize) -> Result<Properties, Error> {
        let pmu = self.pmu();
        let properties = self.existing_cpu(cpu)?.with_session(pmu, |session| {
            if !session.running {
                return Ok(pmu.properties(&pmu.probe()?));
            }
            Ok(pmu.properties(&session.hardware))
        });
        properties.unwrap_or(Err(Error::Busy))
    }

    fn wiring(&self, cpu: usize) -> Result<&'static str, Error> {
        let (pmu, state) = (self.pmu(), self.existing_cpu(cpu)?);
        state.with_session(pmu, |session| pmu.wiring(&session.hardware)).ok_or(Error::Busy)
    }

    fn forget_stop(&self, cpu: usize) {
        self.cpu(cpu).map(|state| state.pending.take_stop());
    }

    fn start_session(&self, cpu: usize, keep: bool) -> Result<(), Error> {
        let request = self.storage().shared().request.try_read().ok_or(Error::Busy)?;
        self.existing_cpu(cpu)?.start(self.pmu(), cpu, &request.config, request.pages, keep)
    }

    fn request(&self, cpu: usize, start: bool) {
        self.cpu(cpu).into_iter().for_each(|state| state.pending.request(start));
    }

    fn take_request(&self, cpu: usize) -> bool {
        let Some(state) = self.cpu(cpu).filter(|state| state.pending.is_requested()) else {
            return false;
        };
        // Letting go of the session serves a stop. Inside another call, a start has to wait.
        state.with_session(self.pmu(), |_| {}).is_some() && state.pending.take_start()
    }

    fn is_stopping(&self, cpu: usize) -> bool {
        self.cpu(cpu).is_some_and(|state| state.pending.is_stopping())
    }

    fn stop(&self, cpu: usize) {
        if let Some(state) = self.cpu(cpu) {
            state.stop(self.pmu());
        }
    }

    fn switch_task(&self, cpu: usize, task: u64) {
        if let Some(state) = self.cpu(cpu) {
            state.switch_task(self.pmu(), task);
        }
    }

    fn end_turn(&self, cpu: usize, task: u64) {
        self.cpu(cpu).into_iter().for_each(|state| state.end_turn(self.pmu(), task));
    }

    fn write_note(&self, cpu: usize, note: &Packed<'_>) -> bool {
        self.cpu(cpu).is_some_and(|state| state.write_note(self.pmu(), note))
    }

    fn count_loss(&self, cpu: usize) {
        self.cpu(cpu).into_iter().for_each(|state| state.count_loss(self.pmu()));
    }

    #[inline(always)]
    fn span(&self, cpu: usize, label: Label, number: Option<u32>) {
        if let Some(state) = self.collecting(cpu) {
            write_span(self.pmu(), state, label, number);
        }
    }

    fn leave_cpu(&self, cpu: usize, why: Leaving, site: &Context<AnyStack<'_>>) {
        let (pmu, Some(state)) = (self.pmu(), self.collecting(cpu)) else { return };
        state.record(pmu, |session, ring| session.write_leave(ring, pmu.now(), why, site));
    }

    fn count_event(
        &self,
        cpu: usize,
        label: Label,
        weight: u64,
        key: u64,
        site: &Context<AnyStack<'_>>,
    ) {
        let (pmu, Some(state)) = (self.pmu(), self.collecting(cpu)) else { return };
        state.record(pmu, |session, ring| {
            session.count_event(pmu, ring, label, [weight, key], site);
            true
        });
    }
}

/// It is out of line, so that a call while no trace runs saves no registers.
#[inline(never)]
fn write_span<P: Pmu>(pmu: &P, state: &PerCpu<P>, label: Label, number: Option<u32>) {
    state.record(pmu, |session, ring| session.write_span(ring, pmu.now(), label, number));
}

impl dyn Engine + '_ {
    #[inline]
    pub fn start(&self, cpu: usize, keep: bool) -> Result<(), Error> {
        // A stop that was asked for while the CPU was stopped is not meant for this run.
        if !self.buffers().is_started(cpu) {
            self.forget_stop(cpu);
        }
        self.start_session(cpu, keep)
    }
}
