//! Two more views of the kernel's memory: one in the higher half, one for ring 3.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Saved, cpu, mask_interrupts, unmask_interrupts};
use crate::MAX_CPUS;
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

static CALLER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// The user's PC and frame pointer, during a [`system_call`] on CPU 0.
pub fn system_caller() -> Option<[u64; 2]> {
    Some(CALLER.each_ref().map(|word| word.load(Relaxed))).filter(|[pc, _]| *pc != 0)
}

pub(super) extern "C" fn serve_system_call(saved: &Saved) {
    CALLER[0].store(saved.rip, Relaxed);
    CALLER[1].store(saved.rbp, Relaxed);
    // SAFETY: `system_call` passed a function. The frame pointer is 0 for the length of the call,
    // which ends the kernel's part of the chain.
    unsafe {
        asm!(
            "push rbp",
            "push rbp",
            "xor ebp, ebp",
            "sti",
            "call rax",
            "cli",
            "pop rbp",
            "pop rbp",
            in("rax") saved.rax,
            clobber_abi("C"),
        )
    };
    CALLER[0].store(0, Relaxed);
}

/// The address space that user mode runs in.
pub fn user_space() -> u64 {
    // SAFETY: reading CR3 has no effect.
    unsafe { x86::controlregs::cr3() }
}
