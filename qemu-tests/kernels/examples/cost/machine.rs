//! Times a loop under PC sampling from RISC-V's M-mode.

#![no_std]
#![no_main]

#[path = "controller.rs"]
mod handle;
mod measure;

use perfmon_core::Controller;

/// The handler's driver has no relay, as in a kernel that runs in M-mode throughout.
static IN_MACHINE_MODE: Controller<board::Source, 4, 256> =
    Controller::new(board::machine_mode_source(), &handle::STORAGE);

board::kernel! {
    main: || measure::run(perfmon_core::Flags::PC),
    overflow: |trap| _ = IN_MACHINE_MODE.interrupt(board::cpu(), trap.context()),
    tick: |_| {},
}
