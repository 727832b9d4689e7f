//! Handlers with every feature, and the ready walker, from the kernel into its user.

#![no_std]
#![no_main]

mod handlers;

#[inline(always)]
fn callers(trap: &board::Trap) -> impl perfmon_core::unwind::Unwind {
    trap.call_stack()
}

board::kernel! { main: handlers::main, overflow: |_| {}, tick: |_| {} }
