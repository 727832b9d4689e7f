//! The roots of the call graph, and its Rust half. `work.c` is the other, and has the same shape.
//!
//! Each function uses its callees' results, so that no call becomes a jump.

use core::hint::black_box;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub static IN_C: AtomicBool = AtomicBool::new(false);
/// The kernel's address of [`service`], which is the system call's number.
pub static SERVICE: AtomicU64 = AtomicU64::new(0);

const ROUNDS: u64 = 2000;

unsafe extern "C" {
    safe fn c_work(rounds: u64) -> u64;
    safe fn c_request(service: u64) -> u64;
    safe fn asm_leaf(value: u64) -> u64;
    safe fn asm_saves(value: u64) -> u64;
    safe fn asm_system_call(service: u64) -> u64;
}

#[inline(always)]
fn work() -> u64 {
    if IN_C.load(Relaxed) { c_work(ROUNDS) } else { rust_work(black_box(ROUNDS)) }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn kernel_thread() {
    black_box(work() + 1);
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn user_main() {
    let service = SERVICE.load(Relaxed);
    for _ in 0..4 {
        black_box(work());
        black_box(if IN_C.load(Relaxed) { c_request(service) } else { rust_request(service) });
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn service() {
    black_box(work() + 2);
}

#[inline(never)]
#[unsafe(no_mangle)]
fn rust_request(service: u64) -> u64 {
    asm_system_call(service) + 1
}

#[inline(never)]
#[unsafe(no_mangle)]
fn rust_work(rounds: u64) -> u64 {
    let round = |sum: u64, round| {
        sum ^ rust_branch(round) ^ rust_early(round) ^ rust_copy(round) ^ rust_recurse(round, 2)
    };
    (0..rounds).fold(0, round)
}

#[inline(never)]
#[unsafe(no_mangle)]
fn rust_branch(value: u64) -> u64 {
    rust_leaf(value) ^ rust_locals(value) ^ asm_leaf(value) ^ asm_saves(value)
}

#[inline(never)]
#[unsafe(no_mangle)]
fn rust_leaf(value: u64) -> u64 {
    value.wrapping_mul(value) >> 3
}

#[inline(never)]
#[unsafe(no_mangle)]
fn rust_locals(value: u64) -> u64 {
    black_box([value, value >> 1, 3, 4])[value as usize % 4]
}

/// Half of its calls return before it needs a frame.
#[inline(never)]
#[unsafe(no_mangle)]
fn rust_early(value: u64) -> u64 {
    if value.is_multiple_of(2) { value >> 1 } else { rust_leaf(value) + 1 }
}

#[inline(never)]
#[unsafe(no_mangle)]
fn rust_copy(value: u64) -> u64 {
    let [mut from, mut to] = [MaybeUninit::<[u8; 64]>::uninit(); 2];
    let (from, to) = black_box((from.as_mut_ptr().cast(), to.as_mut_ptr().cast()));
    // SAFETY: both have 64 bytes, which are copied and never looked at.
    unsafe { core::ptr::copy_nonoverlapping::<u8>(from, to, value as usize % 64) };
    value
}

/// Calls `rust_bottom` from exactly `depth + 1` frames of its own.
#[inline(never)]
#[unsafe(no_mangle)]
fn rust_recurse(value: u64, depth: u64) -> u64 {
    black_box(if depth == 0 { rust_bottom(value) } else { rust_recurse(value, depth - 1) })
}

#[inline(never)]
#[unsafe(no_mangle)]
fn rust_bottom(value: u64) -> u64 {
    value.rotate_left(7) ^ 0x55
}
