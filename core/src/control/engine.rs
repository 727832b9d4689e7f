//! What the control path needs of a source and its CPUs, with their types left out.

use super::storage::Buffers;
use crate::cpu::state::PerCpu;
use crate::error::Error;
use crate::format::record::Properties;
use crate::source::driver::Pmu;

/// A source, and the state of the CPUs that it serves.
pub(super) trait Machine {
    type Pmu: Pmu;

    fn pmu(&self) -> &Self::Pmu;
    fn cpu(&self, cpu: usize) -> Option<&PerCpu<Self::Pmu>>;
    fn storage(&self) -> &dyn Buffers;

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
    /// With `keep`, a stopped trace goes on.
    fn start(&self, cpu: usize, keep: bool) -> Result<(), Error>;
    fn stop(&self, cpu: usize);
    fn switch_task(&self, cpu: usize, task: u64);
    /// Writes a packed note to the buffer of `cpu`, and says whether that could be done.
    fn write_note(&self, cpu: usize, tag: u8, fields: &[u8]) -> bool;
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

    fn start(&self, cpu: usize, keep: bool) -> Result<(), Error> {
        let request = self.storage().shared().request.try_read().ok_or(Error::Busy)?;
        self.existing_cpu(cpu)?.start(self.pmu(), cpu, &request.config, request.pages, keep)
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

    fn write_note(&self, cpu: usize, tag: u8, fields: &[u8]) -> bool {
        self.cpu(cpu).is_some_and(|state| state.write_note(self.pmu(), tag, fields))
    }
}
