//! QEMU's 32-bit RISC-V `virt` machine, in machine mode: boot, console and timer.

use core::arch::{asm, global_asm};
use core::ops::Range;

const CONSOLE: *mut u8 = 0x1000_0000 as _;
const EXIT: *mut u32 = 0x10_0000 as _;
/// The low halves of the timer's registers. No run is long enough to reach the high ones.
const TIME: *const u32 = 0x200_bff8 as _;
const ALARM: *mut u32 = 0x200_4000 as _;

pub const CLOCK_HZ: u64 = 10_000_000;
/// In ticks of the clock.
pub const TICK_PERIOD: u64 = 1_000;

global_asm!(
    ".section .text.boot",
    ".global _start",
    "_start: la sp, stack_top",
    "    la t0, trap_entry",
    "    csrw mtvec, t0",
    "    li s0, 0",
    "    li ra, 0",
    "    j {boot}",
    ".macro each_saved instruction",
    "    .set offset, 0",
    "    .irp register, ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7",
    "        \\instruction \\register, offset(sp)",
    "        .set offset, offset + 4",
    "    .endr",
    ".endm",
    ".balign 4",
    "trap_entry: addi sp, sp, -64",
    "    each_saved sw",
    "    csrr a0, mepc",
    "    mv a1, s0",
    "    mv a2, ra",
    "    call {trap}",
    "    each_saved lw",
    "    addi sp, sp, 64",
    "    mret",
    boot = sym boot,
    trap = sym trap,
);

extern "C" fn boot() -> ! {
    set_alarm();
    // SAFETY: it enables the timer's interrupt, whose handler is in place.
    unsafe { asm!("csrs mie, {}", "csrsi mstatus, 8", in(reg) 0x80) };
    exit(crate::main().is_ok())
}

extern "C" fn trap(pc: usize, s0: usize, ra: usize) {
    set_alarm();
    crate::on_tick(pc, s0, ra);
}

pub fn now() -> u64 {
    // SAFETY: the machine has its clock there.
    unsafe { TIME.read_volatile() }.into()
}

/// At a multiple of the period, so that the tick does not drift.
fn set_alarm() {
    // SAFETY: the machine has its first CPU's alarm there.
    unsafe { ALARM.write_volatile((now() + 1).next_multiple_of(TICK_PERIOD) as u32) }
}

pub fn stacks() -> Range<usize> {
    unsafe extern "C" {
        static stack_bottom: u8;
        static stack_top: u8;
    }
    (&raw const stack_bottom) as usize..(&raw const stack_top) as usize
}

pub fn print(text: &str) {
    // SAFETY: the machine has a serial port there, which is always ready.
    text.bytes().for_each(|byte| unsafe { CONSOLE.write_volatile(byte) });
}

/// Runs exactly `2 * rounds` instructions. `MARK` keeps the linker from merging its callers.
#[inline(always)]
pub fn spin<const MARK: u32>(rounds: u32) {
    // SAFETY: it changes one register.
    unsafe {
        asm!("2: addi {0}, {0}, -1", "bnez {0}, 2b # {1}", inout(reg) rounds => _, const MARK)
    }
}

fn exit(passed: bool) -> ! {
    loop {
        // SAFETY: the machine has its exit device there.
        unsafe { EXIT.write_volatile(if passed { 0x5555 } else { 0x1_3333 }) }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    exit(false)
}
