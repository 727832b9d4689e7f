//! Takes samples in S-mode, under firmware.

use perfmon_core::Profiler;
use perfmon_core::unwind::{CallStack, Memory, Registers};

pub static PROFILER: Profiler = Profiler::new();

/// In ticks of the clock.
pub const PERIOD: u64 = 1_087;

pub fn set_up() -> Result<(), perfmon_core::Error> {
    Ok(PROFILER.lend(board::source(), 1, board::spare_memory())?)
}

pub fn on_interrupt(s0: usize, ra: usize) {
    let read = |address| board::stacks(0).word(address).or_else(|| board::read_user_word(address));
    let stack = CallStack::new(Registers::riscv(s0, ra), Memory::Read(&read));
    PROFILER.interrupt(0, perfmon_pmu_riscv::sbi::interrupted().stack(stack));
}

pub fn start() {
    board::enable_unmaskable_sampling();
}
