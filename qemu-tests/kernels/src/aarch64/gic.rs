//! Private interrupts on a GICv2 or GICv3. Like many small kernels, this leaves them all in one
//! group and at priority 0.

use core::arch::asm;

use aarch64_cpu::registers::{ID_AA64PFR0_EL1, Readable};
use perfmon_pmu_arm::Gic;

pub(super) const PMU: u32 = 23;
pub(super) const TIMER: u32 = 27;

const DISTRIBUTOR: usize = 0x0800_0000;
const CPU_INTERFACE: usize = 0x0801_0000;
const REDISTRIBUTORS: usize = 0x080a_0000;

fn read(address: usize) -> u32 {
    // SAFETY: every caller passes a register of the GIC.
    unsafe { (address as *const u32).read_volatile() }
}

fn write(address: usize, value: u32) {
    // SAFETY: every caller passes a register of the GIC.
    unsafe { (address as *mut u32).write_volatile(value) }
}

/// Reads a register of the CPU interface, by its name on a GICv3 or its offset on a GICv2.
macro_rules! read_interface {
    ($name:literal, $offset:literal) => {
        if is_v3() {
            let value: u32;
            // SAFETY: QEMU's system registers are on, and this changes only the GIC's state.
            unsafe { asm!(concat!("mrs {:x}, ", $name), out(reg) value, options(nostack)) };
            value
        } else {
            read(CPU_INTERFACE + $offset)
        }
    };
}

macro_rules! write_interface {
    ($name:literal, $offset:literal, $value:expr) => {{
        let value: u32 = $value;
        if is_v3() {
            // SAFETY: as for a read.
            unsafe { asm!(concat!("msr ", $name, ", {:x}"), "isb", in(reg) u64::from(value), options(nostack)) }
        } else {
            write(CPU_INTERFACE + $offset, value)
        }
    }};
}

fn is_v3() -> bool {
    ID_AA64PFR0_EL1.get() >> 24 & 0xf != 0
}

/// This machine's GIC, for perfmon to route its interrupt through.
pub fn gic() -> Gic {
    // SAFETY: these are its addresses, and the vectors handle both IRQs and FIQs.
    unsafe {
        if is_v3() {
            Gic::v3(DISTRIBUTOR, REDISTRIBUTORS)
        } else {
            Gic::v2(DISTRIBUTOR, CPU_INTERFACE)
        }
    }
}

fn redistributor() -> usize {
    REDISTRIBUTORS + super::cpu() * 0x2_0000
}

fn private_registers() -> usize {
    if is_v3() { redistributor() + 0x1_0000 } else { DISTRIBUTOR }
}

pub(super) fn init() {
    if super::cpu() == 0 {
        write(DISTRIBUTOR, if is_v3() { 0x12 } else { 1 }); // 0x12: affinity routing and group 1.
    }
    if is_v3() {
        write(redistributor() + 0x14, 0); // Awake.
        move_to_group_1();
    }
    set_priority_mask(u8::MAX);
    write_interface!("icc_igrpen1_el1", 0, 1);
}

pub(super) fn move_to_group_1() {
    write(private_registers() + 0x80, u32::MAX);
}

pub(super) fn enable(interrupt: u32) {
    write(private_registers() + 0x100, 1 << interrupt);
}

pub(super) fn priority_mask() -> u8 {
    read_interface!("icc_pmr_el1", 4) as u8
}

pub(super) fn set_priority_mask(mask: u8) {
    write_interface!("icc_pmr_el1", 4, mask.into());
}

pub(super) fn acknowledge() -> u32 {
    read_interface!("icc_iar1_el1", 0xc)
}

pub(super) fn acknowledge_nmi() -> u32 {
    read_interface!("s3_0_c12_c9_5", 0xc) // ICC_NMIAR1_EL1.
}

pub(super) fn end(interrupt: u32) {
    write_interface!("icc_eoir1_el1", 0x10, interrupt);
}
