//! Times a loop under PC sampling.

#![no_std]
#![no_main]

mod measure;

board::kernel! {
    main: || measure::run(perfmon_core::Flags::PC),
    overflow: |trap: board::Trap| _ = measure::PROFILER.interrupt(board::cpu(), trap.context()),
    tick: |_| {},
}
