//! The guide's wiring for the Raspberry Pi 3 and 4. A quarter of its work has interrupts masked.

#![no_std]
#![no_main]

mod pi;
mod pi3;
mod pi4;

use perfmon_core::{Error, Format, Profiler};
use perfmon_pmu_arm::Arm;

const CORE: usize = 0;

static PROFILER: Profiler = Profiler::new();

fn main() -> Result<(), Error> {
    // SAFETY: this kernel runs at EL1, and nothing else in it uses the PMU.
    let (driver, memory) = (unsafe { Arm::new() }, pi::spare_memory());
    let config = if pi::is_pi_4() {
        pi4::enable_gic();
        pi4::wire(driver, memory)?
    } else {
        pi3::wire(driver, memory)?
    };
    PROFILER.create(&config)?;
    PROFILER.start(CORE)?;
    for _ in 0..10 {
        open();
        if pi::is_pi_4() { pi4::masked(locked) } else { pi3::masked(locked) }
    }
    PROFILER.stop(CORE);
    PROFILER.write_trace(Format::Text, pi::send);
    Ok(())
}

#[inline(never)]
fn open() {
    pi::spin::<1>(1_500_000);
}

#[inline(never)]
fn locked() {
    pi::spin::<2>(500_000);
}
