//! Three views of the kernel's memory, under Sv39: where it is, in the higher half, and for U-mode.

use core::arch::asm;

pub const HIGH_OFFSET: u64 = 0xffff_ffc0_0000_0000;
pub const USER_OFFSET: u64 = 0x4000_0000;

const RAM: u64 = 0x8000_0000;
const SV39: u64 = 8 << 60;
/// Valid, readable, writable, executable, accessed and dirty.
const LEAF: u64 = 0xcf;
const USER: u64 = 1 << 4;

/// Pages of 1 GiB.
#[repr(align(4096))]
struct Table(#[expect(dead_code, reason = "the MMU reads it")] [u64; 512]);
static TABLE: Table = {
    const fn index(address: u64) -> usize {
        (address >> 30) as usize % 512
    }
    let mut entries = [0; 512];
    // The devices.
    entries[0] = LEAF;
    entries[index(RAM)] = RAM >> 2 | LEAF;
    entries[index(RAM + HIGH_OFFSET)] = RAM >> 2 | LEAF;
    entries[index(RAM + USER_OFFSET)] = RAM >> 2 | LEAF | USER;
    Table(entries)
};

pub(super) fn enable() {
    // SAFETY: everything stays mapped where it was.
    unsafe { asm!("csrw satp, {}", "sfence.vma", in(reg) SV39 | user_space() >> 12) }
}

/// Calls `work` at its address in the higher half.
pub fn enter_high_half(work: fn()) {
    // SAFETY: the same code is mapped there, and reaches other code by relative addresses.
    let high: fn() =
        unsafe { core::mem::transmute((work as usize).wrapping_add(HIGH_OFFSET as usize)) };
    high();
}

/// The address space that user mode runs in: the physical address of its page table.
pub fn user_space() -> u64 {
    &raw const TABLE as u64 & !HIGH_OFFSET
}
