//! Takes samples in M-mode, where the kernel's masking does not reach.

use board::read_csr;
use perfmon_core::unwind::{CallStack, Memory, Registers, StackBounds};
use perfmon_core::{OrTimer, Profiler};
use perfmon_pmu_riscv::machine;

pub static PROFILER: Profiler = Profiler::new();

/// In ticks of the clock. A prime does not fall into step with the kernel's own tick.
pub const PERIOD: u64 = 1_087;

pub fn set_up() -> Result<(), perfmon_core::Error> {
    let source = OrTimer::new(board::source()).period(|| PERIOD);
    Ok(PROFILER.lend(source, board::MAX_CPUS, board::spare_memory())?)
}

/// Called for interrupt 13, and for the M-mode timer.
pub fn on_interrupt(s0: usize, ra: usize) {
    // The physical address of the page table.
    let root = read_csr!(satp) << 20 >> 8;
    let read = |address| read_ram(translate(root, address as u64)?);
    let stack = CallStack::new(Registers::riscv(s0, ra), Memory::Read(&read));
    let (hart, context) = (read_csr!(mhartid) as usize, machine::interrupted().stack(stack));
    match read_csr!(mcause) as u8 {
        13 => PROFILER.interrupt(hart, context),
        _ => PROFILER.tick(hart, context),
    };
}

pub fn start() {
    board::start_machine_ticks(PERIOD);
}

/// The physical address of `address`, under Sv39.
fn translate(mut table: u64, address: u64) -> Option<u64> {
    const VALID: u64 = 1;
    const READABLE: u64 = 2;
    for shift in [30, 21, 12] {
        let entry = read_ram(table + (address >> shift) % 512 * 8)?;
        let entry = Some(entry as u64).filter(|entry| entry & VALID != 0)?;
        table = entry << 10 >> 20 << 12;
        if entry & READABLE != 0 {
            return Some(table + address % (1 << shift));
        }
    }
    None
}

fn read_ram(physical: u64) -> Option<usize> {
    // SAFETY: this is the machine's RAM, and M-mode reads it untranslated.
    unsafe { StackBounds::new(0x8000_0000..0x8800_0000) }.word(physical as usize)
}
