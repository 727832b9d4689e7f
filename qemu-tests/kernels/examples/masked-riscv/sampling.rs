//! Takes samples in M-mode, where the kernel's masking does not reach.

use board::read_csr;
use perfmon_core::unwind::{CallStack, Memory, Registers, StackBounds};
use perfmon_core::{Context, Controller, Storage, Timer};

/// In ticks of the clock. A prime does not fall into step with the kernel's own tick.
pub const PERIOD: u64 = 1_087;
const TIMER: Timer = Timer::new(board::now, board::ticks_per_second).period(|| PERIOD);

static STORAGE: Storage<Timer, 8, 256> = Storage::new();
pub static PROFILER: Controller<Timer, 8, 256> = Controller::new(TIMER, &STORAGE);

pub fn on_machine_tick(s0: usize, ra: usize) {
    let status = read_csr!(mstatus);
    let (mpp, sie) = (status >> 11 & 3, status >> 1 & 1);
    // The physical address of the page table.
    let root = read_csr!(satp) << 20 >> 8;
    let read = |address| read_ram(translate(root, address as u64)?);
    let context = Context::new(read_csr!(mepc))
        .user(mpp == 0)
        .masked(mpp != 0 && sie == 0)
        .space(root)
        .stack(CallStack::new(Registers::riscv(s0, ra), Memory::Read(&read)));
    PROFILER.tick(read_csr!(mhartid) as usize, context);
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
