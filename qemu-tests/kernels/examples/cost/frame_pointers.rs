//! Handlers with every feature, and a plain walk of frame pointers.

#![no_std]
#![no_main]

mod handlers;

#[inline(always)]
fn callers(trap: &board::Trap) -> impl perfmon_core::unwind::Unwind {
    trap.frame_pointers(board::stacks(0))
}

board::kernel! { main: handlers::main, overflow: |_| {}, tick: |_| {} }
