//! The smallest embedding on Arm, as the guide shows it.

#![no_std]
#![no_main]

mod shared;

board::kernel! { main: || profile(shared::work), overflow: |_| on_pmu_interrupt(), tick: |_| {} }

use perfmon_core::{Config, Controller, Error, Event, Flags, Format, Storage};
use perfmon_pmu_arm::Arm;

static STORAGE: Storage<Arm, 1, 256> = Storage::new(); // 1 CPU, 256 pages
// SAFETY: this kernel runs at EL1, and nothing else in it uses the PMU.
static PROFILER: Controller<Arm, 1, 256> = Controller::new(unsafe { Arm::new() }, &STORAGE);

fn on_pmu_interrupt() {
    PROFILER.interrupt(0, perfmon_pmu_arm::interrupted());
}

fn profile(work: fn()) -> Result<(), Error> {
    PROFILER.create(256, &Config::with_event(Event::Cycles, 100_003, Flags::PC)?)?;
    PROFILER.start(0)?;
    board::enable_overflow_interrupt(); // INTID 23 on QEMU virt
    work();
    PROFILER.stop(0);
    PROFILER.write_trace(Format::Text, board::console::send);
    Ok(())
}
