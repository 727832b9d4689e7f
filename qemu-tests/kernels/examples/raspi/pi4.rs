//! The Raspberry Pi 4. Its firmware owns the FIQ, so the kernel masks by priority.

use perfmon_core::{Config, Error, Event, Flags};
use perfmon_pmu_arm::{Arm, Gic};

use crate::{CORE, PROFILER, pi};

const GICD_CTLR: usize = 0xff84_1000;
const GICC_CTLR: usize = 0xff84_2000;
const GICC_PMR: usize = GICC_CTLR + 4;
const GICC_IAR: usize = GICC_CTLR + 0xc;
const GICC_EOIR: usize = GICC_CTLR + 0x10;

// SAFETY: the Pi 4 has its GICv2 there, and this kernel handles both interrupts.
static GIC: Gic = unsafe { Gic::v2(0xff84_1000, 0xff84_2000) };
/// The PMU's interrupt on the board, and on QEMU.
const PMU: [u32; 2] = [48 + CORE as u32, 23];

pub extern "C" fn on_irq() {
    let masked = pi::read(GICC_PMR) <= Gic::PRIORITY_MASK.into();
    let context = perfmon_pmu_arm::interrupted().masked(masked);
    let interrupt = pi::read(GICC_IAR);
    if PMU.contains(&interrupt) {
        PROFILER.interrupt(CORE, context);
    }
    pi::write(GICC_EOIR, interrupt);
}

pub fn wire(driver: Arm, memory: &'static mut [u8]) -> Result<Config, Error> {
    PROFILER.lend(driver, 1, memory)?;
    PMU.into_iter().try_for_each(|intid| GIC.route_by_priority(intid))?;
    Config::with_event(Event::Cycles, 100_003, Flags::PC)
}

pub fn enable_gic() {
    pi::write(GICD_CTLR, 1);
    pi::write(GICC_PMR, 0xff);
    pi::write(GICC_CTLR, 1);
}

pub fn masked(work: impl FnOnce()) {
    pi::write(GICC_PMR, Gic::PRIORITY_MASK.into());
    work();
    pi::write(GICC_PMR, 0xff);
}
