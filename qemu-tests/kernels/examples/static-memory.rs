//! The smallest embedding on Arm, with a `Controller` in static memory.

#![no_std]
#![no_main]

mod shared;

board::kernel! { main: || profile(shared::work), overflow: |_| on_fiq(), tick: |_| {} }

use perfmon_core::{Config, Controller, Error, Event, Flags, Format, Storage};
use perfmon_pmu_arm::{Arm, Gic};

static STORAGE: Storage<Arm, 1, 256> = Storage::new(); // 1 CPU, 256 pages
// SAFETY: this kernel runs at EL1, and nothing else in it uses the PMU.
static PROFILER: Controller<Arm, 1, 256> = Controller::new(unsafe { Arm::new() }, &STORAGE);
// SAFETY: QEMU virt has its GICv2 there, and this kernel handles FIQs.
static GIC: Gic = unsafe { Gic::v2(0x0800_0000, 0x0801_0000) };

// The FIQ vector calls this. There is nothing to acknowledge.
fn on_fiq() {
    PROFILER.interrupt(0, perfmon_pmu_arm::interrupted());
}

fn profile(work: fn()) -> Result<(), Error> {
    GIC.route_as_fiq(23)?; // An FIQ also samples code that masks IRQs.
    // SAFETY: the FIQ vector is in place.
    unsafe { core::arch::asm!("msr daifclr, #1") };
    PROFILER.create(256, &Config::with_event(Event::Cycles, 100_003, Flags::PC)?)?;
    PROFILER.start(0)?;
    work();
    PROFILER.stop(0);
    PROFILER.write_trace(Format::Text, board::console::send);
    Ok(())
}
