//! The two timers that can call a kernel's `tick` handler: the APIC's, by an ordinary interrupt,
//! and the HPET, by an NMI.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use perfmon_core::driver::Pmu;
use perfmon_pmu_x86::NmiTimer;

use super::{apic, cpu, pmu};
use crate::MAX_CPUS;

pub const HPET_BASE: usize = 0xfed0_0000;

// SAFETY: the boot code maps both devices and gives NMIs a stack, and nothing else uses the HPET.
pub static NMI_TIMER: NmiTimer<MAX_CPUS> = unsafe { NmiTimer::new(|| HPET_BASE, || apic::BASE) };
static TICKS_ARE_NMIS: AtomicBool = AtomicBool::new(false);

/// Lets the profiler see masked code on this CPU. Call it before the profiler starts there.
///
/// A PMU sends NMIs already. Without one, NMIs take the place of the ordinary ticks.
pub fn enable_unmaskable_sampling() {
    if pmu().probe().is_err() {
        TICKS_ARE_NMIS.store(true, Relaxed);
        apic::stop_ticks();
        NMI_TIMER.start(cpu()).unwrap_or_else(|error| crate::finish(Err(error)));
    }
}

/// Starts this CPU's ordinary ticks, unless NMIs have taken their place.
pub fn start_ticks(per_second: u64) {
    if !TICKS_ARE_NMIS.load(Relaxed) {
        apic::start_ticks(per_second);
    }
}
