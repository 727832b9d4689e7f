//! What the linker knows about this kernel.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use perfmon_core::unwind::StackBounds;

use crate::MAX_CPUS;

pub(crate) const STACK_BYTES: usize = 128 << 10;

/// One for each CPU, and one for user mode.
#[repr(align(16))]
pub(crate) struct Stacks(
    #[expect(dead_code, reason = "reached by address")] [[u8; STACK_BYTES]; MAX_CPUS + 1],
);
pub(crate) static mut STACKS: Stacks = Stacks([[0; STACK_BYTES]; MAX_CPUS + 1]);

unsafe extern "C" {
    safe static __image_start: u8;
    safe static __image_end: u8;
    /// The note's header and owner, then the id.
    safe static __build_id_note: [[u8; 4]; 9];
}

pub fn build_id() -> &'static [u8] {
    __build_id_note[4..].as_flattened()
}

pub fn image_range() -> Range<u64> {
    &raw const __image_start as u64..&raw const __image_end as u64
}

/// 33 MiB that nothing else uses, as from a kernel's allocator. It is given out once.
pub fn spare_memory() -> &'static mut [u8] {
    const BYTES: usize = 33 << 20;
    static mut MEMORY: [u8; BYTES] = [0; BYTES];
    static TAKEN: AtomicBool = AtomicBool::new(false);
    assert!(!TAKEN.swap(true, Ordering::Relaxed), "the spare memory is taken");
    // SAFETY: this is reached once.
    unsafe { core::slice::from_raw_parts_mut((&raw mut MEMORY).cast(), BYTES) }
}

pub(crate) fn user_stack_top() -> u64 {
    (&raw const STACKS as usize + size_of::<Stacks>()) as u64
}

pub fn stack_range() -> Range<usize> {
    let start = &raw const STACKS as usize;
    start..start + size_of::<Stacks>()
}

/// All stacks, as they are mapped `offset` bytes above their usual place.
#[inline]
pub fn stacks(offset: usize) -> StackBounds {
    let start = (&raw const STACKS as usize).wrapping_add(offset);
    // SAFETY: the stacks are a static, and the caller runs on a mapping of them at this offset.
    unsafe { StackBounds::new(start..start.wrapping_add(size_of::<Stacks>())) }
}
