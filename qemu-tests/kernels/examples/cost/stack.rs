//! Times a loop under sampling with call stacks.

#![no_std]
#![no_main]

#[path = "controller.rs"]
mod handle;
mod measure;

#[inline(always)]
fn on_overflow(trap: board::Trap) {
    let stack = trap.frame_pointers(board::stacks(0));
    handle::PROFILER.interrupt(board::cpu(), trap.context().stack(stack));
}

board::kernel! {
    main: || measure::run(perfmon_core::Flags::STACK),
    overflow: on_overflow,
    tick: |_| {},
}
