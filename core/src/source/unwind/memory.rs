//! The memory that a walk may read. All of the walkers' `unsafe` is here.

#![allow(unsafe_code)]

use core::fmt;
use core::ops::Range;

use crate::format::record::CutCause;

pub(super) const WORD: usize = size_of::<usize>();

/// What a [`CallStack`](super::CallStack) may read.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Memory<'a> {
    /// One range, which is read directly.
    Bounds(StackBounds),
    /// Several, such as a CPU's interrupt stack and its task's stack.
    Stacks(&'a [StackBounds]),
    /// Memory that may fault or needs translating, such as a user's stack. The function gives the
    /// word at an address, or `None`. The address is aligned, but may be garbage.
    Read(&'a dyn Fn(usize) -> Option<usize>),
}

impl Memory<'_> {
    #[inline]
    pub(super) fn word(&self, address: usize) -> Option<usize> {
        match self {
            Self::Bounds(bounds) => bounds.word(address),
            Self::Stacks(stacks) => stacks.iter().find_map(|bounds| bounds.word(address)),
            Self::Read(read) => address.is_multiple_of(WORD).then(|| read(address))?,
        }
    }

    #[inline]
    pub(super) fn pair(&self, address: usize) -> Option<[usize; 2]> {
        Some([self.word(address)?, self.word(address.checked_add(WORD)?)?])
    }
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bounds(bounds) => bounds.fmt(f),
            Self::Stacks(stacks) => stacks.fmt(f),
            Self::Read(_) => f.debug_tuple("Read").finish_non_exhaustive(),
        }
    }
}

/// Memory that frame records may be read from. Any `Fn(usize) -> Option<[usize; 2]>` is one.
pub trait StackMemory {
    /// The saved frame pointer and return address of the frame at `frame_pointer`, or `None` if
    /// reading there is not known to be safe. The pointer may be garbage.
    fn frame(&self, frame_pointer: usize) -> Option<[usize; 2]>;
}

impl<F: Fn(usize) -> Option<[usize; 2]>> StackMemory for F {
    #[inline(always)]
    fn frame(&self, frame_pointer: usize) -> Option<[usize; 2]> {
        self(frame_pointer)
    }
}

/// Two words as one number, so that one instruction can read them.
#[cfg(target_pointer_width = "64")]
#[repr(C, packed(8))]
struct FrameRecord(u128);
#[cfg(target_pointer_width = "32")]
#[repr(C, packed(4))]
struct FrameRecord(u64);

/// A range of memory that the kernel vouches for.
#[derive(Clone, Copy, Debug)]
pub struct StackBounds {
    start: usize,
    /// A frame record may start fewer than this many words after `start`, which is aligned.
    span: usize,
}

impl StackBounds {
    /// Vouches for `range`. It may be one stack, or all memory that holds stacks.
    ///
    /// # Safety
    /// Whenever this value is used, every address in `range` can be read without a fault or a
    /// side effect.
    #[inline]
    pub const unsafe fn new(range: Range<usize>) -> Self {
        let (first, end) = (range.start.div_ceil(WORD), range.end / WORD);
        Self { start: first.wrapping_mul(WORD), span: end.saturating_sub(first + 1) }
    }

    /// The word at `address`, if that is aligned and inside the range.
    pub fn word(&self, address: usize) -> Option<usize> {
        // The last word starts no record.
        if self.span == 0 || self.index(address) > self.span {
            return None;
        }
        // SAFETY: the word is aligned and inside the range that `new` was promised.
        Some(unsafe { core::ptr::with_exposed_provenance::<usize>(address).read_volatile() })
    }

    /// Rotating makes a misaligned offset huge, so one comparison rules that out too.
    #[inline(always)]
    fn index(&self, address: usize) -> usize {
        address.wrapping_sub(self.start).rotate_right(WORD.ilog2())
    }
}

impl StackMemory for StackBounds {
    #[inline(always)]
    fn frame(&self, frame_pointer: usize) -> Option<[usize; 2]> {
        if self.index(frame_pointer) >= self.span {
            return None;
        }
        let record: *const FrameRecord = core::ptr::with_exposed_provenance(frame_pointer);
        // SAFETY: both words are aligned and inside the range that `new` was promised.
        let FrameRecord(words) = unsafe { record.read_volatile() };
        Some(zerocopy::transmute!(words))
    }
}

/// Why there is no record at `frame_pointer`: it is no address at all, or is one outside the memory.
#[inline]
pub(super) fn unreadable_cause(frame_pointer: usize) -> CutCause {
    const FIRST_PAGE: usize = 4096;
    match frame_pointer.is_multiple_of(WORD) && frame_pointer >= FIRST_PAGE {
        true => CutCause::Bounds,
        false => CutCause::NoFramePointer,
    }
}

/// Only the CPU knows which bits of an AArch64 return address are its authentication code.
/// Elsewhere there is none.
#[inline]
pub(super) fn without_authentication_code(address: usize) -> usize {
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    let address = {
        let mut address = address;
        // SAFETY: `XPACLRI` changes x30 alone, and is a hint that older CPUs ignore.
        unsafe {
            core::arch::asm!(
                "hint #7",
                inout("x30") address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    };
    address
}
