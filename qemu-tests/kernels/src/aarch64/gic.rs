//! Private interrupts on a GICv2 or GICv3.

use core::arch::asm;

use aarch64_cpu::registers::{ID_AA64PFR0_EL1, Readable};

use super::Trap;

pub(super) const PMU: u32 = 23;
pub(super) const TIMER: u32 = 27;

const DISTRIBUTOR: usize = 0x0800_0000;
const CPU_INTERFACE: usize = 0x0801_0000;
const REDISTRIBUTORS: usize = 0x080a_0000;

#[inline(always)]
fn write(address: usize, value: u32) {
    // SAFETY: every caller passes a register of the GIC.
    unsafe { (address as *mut u32).write_volatile(value) }
}

pub(super) fn is_v3() -> bool {
    ID_AA64PFR0_EL1.get() >> 24 & 0xf != 0
}

fn redistributor() -> usize {
    REDISTRIBUTORS + super::cpu() * 0x2_0000
}

pub(super) fn init() {
    if is_v3() {
        write(DISTRIBUTOR, 0x12); // Affinity routing and group 1.
        write(redistributor() + 0x14, 0); // Awake.
        write(redistributor() + 0x1_0080, u32::MAX); // All in group 1.
        // SAFETY: this only unmasks group 1 at every priority. QEMU's system registers are on.
        unsafe {
            asm!(
                "msr icc_pmr_el1, {}",
                "msr icc_igrpen1_el1, {}",
                "isb",
                in(reg) 0xff_u64,
                in(reg) 1_u64,
            )
        }
    } else {
        write(DISTRIBUTOR, 1);
        write(CPU_INTERFACE + 4, 0xff); // Every priority.
        write(CPU_INTERFACE, 1);
    }
}

pub(super) fn enable(interrupt: u32) {
    write(if is_v3() { redistributor() + 0x1_0100 } else { DISTRIBUTOR + 0x100 }, 1 << interrupt);
}

#[inline(always)]
pub fn dispatch<const V3: bool>(trap: Trap, overflow: impl Fn(Trap), tick: impl Fn(Trap)) {
    let interrupt: u32;
    // SAFETY: this acknowledges the interrupt that is being served, which is ended below.
    unsafe {
        if V3 {
            asm!("mrs {:x}, icc_iar1_el1", out(reg) interrupt, options(nostack));
        } else {
            interrupt = ((CPU_INTERFACE + 0xc) as *const u32).read_volatile();
        }
    }
    if interrupt != PMU {
        return other::<V3>(interrupt, trap, tick);
    }
    overflow(trap);
    end::<V3>(PMU);
}

#[inline(always)]
fn end<const V3: bool>(interrupt: u32) {
    if V3 {
        // SAFETY: it ends the interrupt that `dispatch` acknowledged.
        unsafe { asm!("msr icc_eoir1_el1, {:x}", in(reg) interrupt, options(nostack)) }
    } else {
        write(CPU_INTERFACE + 0x10, interrupt);
    }
}

#[cold]
#[inline(never)]
fn other<const V3: bool>(interrupt: u32, trap: Trap, tick: impl Fn(Trap)) {
    if interrupt == TIMER {
        super::rearm_timer();
        tick(trap);
    }
    end::<V3>(interrupt);
}
