//! Links every feature into the handler, so that its disassembly shows the worst use of stack.

#![no_std]
#![no_main]

use core::hint::black_box;

use perfmon_core::{BufferMode, Config, Controller, Event, Flags, Storage};
use perfmon_pmu_arm::Arm;

static STORAGE: Storage<Arm, 4, 256> = Storage::new();
// SAFETY: QEMU has no BRBE, and no firmware to trap it.
static PROFILER: Controller<Arm, 4, 256> =
    Controller::new(unsafe { board::source().allow_last_branches() }, &STORAGE);

#[inline(always)]
fn on_overflow(trap: board::Trap) {
    PROFILER.interrupt(board::cpu(), trap.context().stack(trap.frames(board::stacks(0))));
}

fn main() -> board::Verdict {
    let mut config = Config::with_event(black_box(Event::Cycles), 100_000, black_box(Flags::PC))?;
    config.set_buffer_mode(black_box(BufferMode::Linear));
    config.set_multiplexing(black_box(false));
    PROFILER.create(256, &config)?;
    PROFILER.switch_task(0, 1);
    PROFILER.start(0)
}

board::kernel! { main: main, overflow: on_overflow, tick: |_| {} }
