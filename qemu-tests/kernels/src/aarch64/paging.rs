//! Two more views of the kernel's memory, at EL1: one in the higher half, one for EL0.

use core::arch::asm;

use aarch64_cpu::asm::barrier;
use aarch64_cpu::registers::{
    DAIF, MAIR_EL1, ReadWriteable, Readable, SCTLR_EL1, TCR_EL1, TTBR0_EL1, TTBR1_EL1, Writeable,
};

use super::cpu;
use super::interrupts::{mask_all_interrupts, sampled, set_nmi_mask};
use crate::MAX_CPUS;
use crate::call_stacks::with_system_caller;
use crate::image::{STACK_BYTES, user_stack_top};

pub const HIGH_OFFSET: u64 = 0xffff_ff80_0000_0000;
pub const USER_OFFSET: u64 = 0x4000_0000;

const BLOCK: u64 = 1 | 1 << 10;
const RAM: u64 = 0x4000_0000 | BLOCK | 1 << 2 | 3 << 8;

/// Blocks of 1 GiB: devices, RAM, and RAM again for EL0. Both halves use this table.
#[repr(align(4096))]
struct Table(#[expect(dead_code, reason = "the MMU reads it")] [u64; 3]);
static TABLE: Table = Table([BLOCK, RAM, RAM | 1 << 6]);

fn enable() {
    MAIR_EL1.set(0xff << 8);
    TTBR0_EL1.set(&raw const TABLE as u64 & !HIGH_OFFSET);
    TTBR1_EL1.set(&raw const TABLE as u64 & !HIGH_OFFSET);
    TCR_EL1.write(
        TCR_EL1::T0SZ.val(25) + TCR_EL1::T1SZ.val(25) + TCR_EL1::TG1::KiB_4 + TCR_EL1::IPS::Bits_40,
    );
    barrier::isb(barrier::SY);
    SCTLR_EL1.modify(SCTLR_EL1::M::Enable);
    barrier::isb(barrier::SY);
}

/// Calls `work` at its address in the higher half.
pub fn enter_high_half(work: fn()) {
    enable();
    // SAFETY: the same code is mapped there, and reaches other code by relative addresses.
    let high: fn() =
        unsafe { core::mem::transmute((work as usize).wrapping_add(HIGH_OFFSET as usize)) };
    high();
}

unsafe extern "C" {
    fn enter_user(entry: u64, stack: u64, exit: u64);
    fn user_exit();
}

/// Calls `work` at EL0, [`USER_OFFSET`] above its usual address.
pub fn run_in_user_mode(work: extern "C" fn()) {
    enable();
    let stack = user_stack_top() - (cpu() * STACK_BYTES / MAX_CPUS) as u64;
    let [entry, exit] = [work as usize as u64, user_exit as *const () as u64];
    let masks = DAIF.get();
    // Any interrupt would overwrite the registers that lead to user mode.
    mask_all_interrupts();
    // SAFETY: all three are mapped for EL0, and `work` keeps the calling convention.
    unsafe { enter_user(entry + USER_OFFSET, stack + USER_OFFSET, exit + USER_OFFSET) };
    set_nmi_mask(false);
    DAIF.set(masks);
}

/// From user mode, calls `work` in the kernel, with interrupts masked.
#[inline(always)]
pub fn system_call(work: extern "C" fn()) {
    // SAFETY: the kernel's side keeps the calling convention.
    unsafe {
        asm!(
            "svc #0",
            in("x0") work as usize as u64 & !(2 * USER_OFFSET) | USER_OFFSET,
            clobber_abi("C"),
        )
    }
}

pub(super) extern "C" fn serve_system_call(work: extern "C" fn(), pc: u64, x29: u64, x30: u64) {
    with_system_caller(pc, x29, x30, || sampled(|| work()));
}

/// The address space that user mode runs in.
pub fn user_space() -> u64 {
    &raw const TABLE as u64
}
