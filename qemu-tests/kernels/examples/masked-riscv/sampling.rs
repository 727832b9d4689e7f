//! Takes samples in M-mode, where the kernel's masking does not reach.

use board::read_csr;
use perfmon_core::unwind::{FramePointers, StackBounds, StackMemory};
use perfmon_core::{Context, Controller, Storage, Timer};

/// In ticks of the clock. A prime does not fall into step with the kernel's own tick.
pub const PERIOD: u64 = 1_087;
const TIMER: Timer = Timer::new(board::now, board::ticks_per_second).period(|| PERIOD);

static STORAGE: Storage<Timer, 8, 256> = Storage::new();
pub static PROFILER: Controller<Timer, 8, 256> = Controller::new(TIMER, &STORAGE);

pub fn on_machine_tick(frame_pointer: usize) {
    let status = read_csr!(mstatus);
    let (mpp, sie) = (status >> 11 & 3, status >> 1 & 1);
    // The physical address of the page table.
    let root = read_csr!(satp) << 20 >> 8;
    let context = Context::new(read_csr!(mepc))
        .user(mpp == 0)
        .masked(mpp != 0 && sie == 0)
        .space(root)
        .stack(FramePointers::new(frame_pointer, |frame| frame_record(root, frame)));
    PROFILER.tick(read_csr!(mhartid) as usize, context);
}

/// The two words below a frame pointer. Aligned to 16 bytes, they lie in one page.
fn frame_record(root: u64, frame: usize) -> Option<[usize; 2]> {
    let address = (frame as u64).checked_sub(16).filter(|address| address % 16 == 0)?;
    read_ram(translate(root, address)?)
}

/// The physical address of `address`, under Sv39.
fn translate(mut table: u64, address: u64) -> Option<u64> {
    const VALID: u64 = 1;
    const READABLE: u64 = 2;
    for shift in [30, 21, 12] {
        let [entry, _] = read_ram(table + (address >> shift) % 512 * 8)?;
        let entry = Some(entry as u64).filter(|entry| entry & VALID != 0)?;
        table = entry << 10 >> 20 << 12;
        if entry & READABLE != 0 {
            return Some(table + address % (1 << shift));
        }
    }
    None
}

fn read_ram(physical: u64) -> Option<[usize; 2]> {
    // SAFETY: this is the machine's RAM, and M-mode reads it untranslated.
    unsafe { StackBounds::new(0x8000_0000..0x8800_0000) }.frame(physical as usize)
}
