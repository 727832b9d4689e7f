//! Two more views of the kernel's memory: one in the higher half, one for ring 3.

use core::arch::asm;

use super::{Saved, cpu, mask_interrupts, unmask_interrupts};
use crate::MAX_CPUS;
use crate::call_stacks::with_system_caller;
use crate::image::{STACK_BYTES, user_stack_top};

pub const HIGH_OFFSET: u64 = 0xffff_ffff_8000_0000;
pub const USER_OFFSET: u64 = 0x4000_0000;

/// Calls `work` at its address in the higher half.
pub fn enter_high_half(work: fn()) {
    // SAFETY: the same code is mapped there, and reaches other code by relative addresses.
    let high: fn() =
        unsafe { core::mem::transmute((work as usize).wrapping_add(HIGH_OFFSET as usize)) };
    high();
}

unsafe extern "C" {
    fn enter_user(entry: u64, stack: u64, exit: u64);
    fn user_exit();
}

/// Calls `work` in ring 3, [`USER_OFFSET`] above its usual address.
pub fn run_in_user_mode(work: extern "C" fn()) {
    let [entry, exit] = [work as usize as u64, user_exit as *const () as u64];
    let stack = user_stack_top() - (cpu() * STACK_BYTES / MAX_CPUS) as u64;
    mask_interrupts();
    // SAFETY: all three are mapped for ring 3, and `work` keeps the calling convention.
    unsafe { enter_user(entry + USER_OFFSET, stack + USER_OFFSET, exit + USER_OFFSET) };
    unmask_interrupts();
}

/// From user mode, calls `work` in the kernel.
#[inline(always)]
pub fn system_call(work: extern "C" fn()) {
    // SAFETY: the kernel's side saves every register.
    unsafe { asm!("int 0x80", in("rax") work as usize as u64 & !USER_OFFSET) }
}

/// From user mode, calls `work` in the kernel by `syscall`, which masks interrupts.
#[inline(always)]
pub fn masked_system_call(work: extern "C" fn()) {
    // SAFETY: the kernel's side keeps the registers that a C function keeps.
    unsafe { asm!("syscall", in("rax") work as usize as u64 & !USER_OFFSET, clobber_abi("C")) }
}

/// The user's frame pointer stays in the chain, as in most kernels.
pub(super) extern "C" fn serve_system_call(saved: &Saved) {
    // SAFETY: `system_call` passes the kernel's address of such a function.
    let work: extern "C" fn() = unsafe { core::mem::transmute(saved.rax as usize) };
    with_system_caller(saved.rip, saved.rbp, saved.rsp, || {
        unmask_interrupts();
        work();
        mask_interrupts();
    });
}

/// The address space that user mode runs in.
pub fn user_space() -> u64 {
    // SAFETY: reading CR3 has no effect.
    unsafe { x86::controlregs::cr3() }
}
