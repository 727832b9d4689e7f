//! The Raspberry Pi 3, which has no GIC. QEMU's does not connect the PMU's interrupt.

use core::arch::asm;

use perfmon_core::{Config, Error, Event, Fault, Flags, Timer};
use perfmon_pmu_arm::Arm;

use crate::{CORE, PROFILER, pi};

const PMU_ROUTING: usize = 0x4000_0010;
const TIMER_ROUTING: usize = 0x4000_0040;
const FIQ_SOURCE: usize = 0x4000_0070;
const TIMER: Timer = Timer::new(pi::now, pi::clock_hz).period(pi::tick_period);

pub extern "C" fn on_fiq() {
    let context = perfmon_pmu_arm::interrupted();
    if pi::read(FIQ_SOURCE + 4 * CORE) & 1 << 3 != 0 {
        pi::set_alarm();
        PROFILER.tick(CORE, context);
    } else {
        PROFILER.interrupt(CORE, context);
    }
}

pub fn wire(driver: Arm, memory: &'static mut [u8]) -> Result<Config, Error> {
    PROFILER.lend(driver, 1, memory)?;
    pi::write(PMU_ROUTING, 0x10 << CORE); // As an FIQ.
    if !matches!(PROFILER.self_test(CORE), Err(Fault::NoInterrupt { .. })) {
        return Config::with_event(Event::Cycles, 100_003, Flags::PC);
    }
    PROFILER.lend(TIMER, 1, PROFILER.reclaim()?)?; // This is QEMU.
    let timers = TIMER_ROUTING + 4 * CORE;
    pi::write(timers, pi::read(timers) | 0x80); // The virtual timer, as an FIQ.
    pi::set_alarm();
    Config::with_event(Event::Timer, 1, Flags::PC)
}

pub fn masked(work: impl FnOnce()) {
    // SAFETY: it only delays IRQs.
    unsafe { asm!("msr daifset, #2") };
    work();
    // SAFETY: the vectors are in place.
    unsafe { asm!("msr daifclr, #2") };
}
