//! Times a loop under PC sampling.

#![no_std]
#![no_main]

#[path = "controller.rs"]
mod handle;
mod measure;

board::kernel! {
    main: || measure::run(perfmon_core::Flags::PC),
    overflow: |trap: board::Trap| _ = handle::PROFILER.interrupt(board::cpu(), trap.context()),
    tick: |_| {},
}
