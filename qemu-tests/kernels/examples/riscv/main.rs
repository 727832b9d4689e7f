//! The timer source on a 32-bit RISC-V machine, for which perfmon has no driver.

#![no_std]
#![no_main]

mod board;
#[path = "../shared/mod.rs"]
mod shared;

use perfmon_core::unwind::{CallStack, Memory, Registers, StackBounds};
use perfmon_core::{Config, Context, Controller, Error, Event, Flags, Storage, Timer};

const TIMER: Timer = Timer::new(board::now, || board::CLOCK_HZ).period(|| board::TICK_PERIOD);
static STORAGE: Storage<Timer, 1, 64> = Storage::new();
static PROFILER: Controller<Timer, 1, 64> = Controller::new(TIMER, &STORAGE);

fn on_tick(pc: usize, s0: usize, ra: usize) {
    // SAFETY: every stack lies in this range, and all of it is mapped.
    let stacks = unsafe { StackBounds::new(board::stacks()) };
    let stack = CallStack::new(Registers::riscv(s0, ra), Memory::Bounds(stacks));
    PROFILER.tick(0, Context::new(pc as u64).stack(stack));
}

fn main() -> Result<(), Error> {
    PROFILER.create(64, &Config::with_event(Event::Timer, 1, Flags::STACK)?)?;
    PROFILER.start(0)?;
    shared::work();
    PROFILER.stop(0);
    PROFILER.write_text(board::print);
    Ok(())
}
