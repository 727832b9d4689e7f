//! Follows a chain of frame pointers through memory of any kind.

use core::num::NonZeroU64;
use core::ops::Range;

use super::frames::{Frames, Unwind};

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

const MAX_HANDLER_FRAMES: usize = 32;
const WORD: usize = size_of::<usize>();

/// Two words as one number, so that one instruction can read them.
#[cfg(target_pointer_width = "64")]
#[repr(C, packed(8))]
struct FrameRecord(u128);
#[cfg(target_pointer_width = "32")]
#[repr(C, packed(4))]
struct FrameRecord(u64);

/// A range of memory that the kernel vouches for, holding AArch64 or x86 frame records.
#[derive(Clone, Copy, Debug)]
pub struct StackBounds {
    start: usize,
    /// A frame record may start fewer than this many words after `start`, which is aligned.
    span: usize,
}

#[allow(unsafe_code)]
impl StackBounds {
    /// Vouches for `range`. It may be one stack, or all memory that holds stacks.
    ///
    /// # Safety
    /// Whenever this value is used, every address in `range` can be read without a fault or a
    /// side effect.
    #[inline(always)]
    pub const unsafe fn new(range: Range<usize>) -> Self {
        let skipped = range.start.wrapping_neg() % WORD;
        let span = range.end.saturating_sub(range.start).saturating_sub(skipped + WORD) / WORD;
        Self { start: range.start.wrapping_add(skipped), span }
    }
}

#[allow(unsafe_code)]
impl StackMemory for StackBounds {
    #[inline(always)]
    fn frame(&self, frame_pointer: usize) -> Option<[usize; 2]> {
        // Rotating makes a misaligned offset huge, so one comparison rules out both.
        if frame_pointer.wrapping_sub(self.start).rotate_right(WORD.ilog2()) >= self.span {
            return None;
        }
        let record: *const FrameRecord = core::ptr::with_exposed_provenance(frame_pointer);
        // SAFETY: both words are aligned and inside the range that `new` was promised.
        let FrameRecord(words) = unsafe { record.read_volatile() };
        Some(zerocopy::transmute!(words))
    }
}

/// Follows a chain of frame pointers. A frame pointer of 0 ends it.
///
/// Build the kernel with `-C force-frame-pointers=yes`.
#[derive(Clone, Copy, Debug)]
pub struct FramePointers<M> {
    first: usize,
    link: Option<NonZeroU64>,
    memory: M,
}

impl<M: StackMemory> FramePointers<M> {
    /// Starts at the *interrupted* code's `frame_pointer`, and reads `memory` alone.
    #[inline(always)]
    pub const fn new(frame_pointer: usize, memory: M) -> Self {
        Self { first: frame_pointer, link: None, memory }
    }

    /// Adds the interrupted code's link register, where the architecture has one. 0 is none.
    #[inline(always)]
    #[must_use]
    pub fn link(self, link: u64) -> Self {
        Self { link: NonZeroU64::new(link), ..self }
    }

    /// Leaves out the frames up to the first whose return address `is_entry`, and that one.
    ///
    /// With this a handler that is not given the interrupted frame pointer can start from its own.
    /// If there is no such frame among the first 32, the stack is empty and cut short.
    #[inline]
    #[must_use]
    pub fn after(self, is_entry: impl Fn(usize) -> bool) -> Self {
        let first = self.memory.frame(self.first);
        let records = core::iter::successors(first, |[caller, _]| self.memory.frame(*caller));
        let entry = records.take(MAX_HANDLER_FRAMES).find(|[_, address]| is_entry(*address));
        Self { first: entry.map_or(usize::MAX, |[caller, _]| caller), ..self }
    }

    /// Goes on into the user program that entered the kernel from `pc`.
    #[inline(always)]
    pub fn then_user<U: Unwind>(self, pc: u64, stack: U) -> impl Unwind {
        ThenUser { kernel: self, pc, user: stack }
    }
}

impl<M: StackMemory> Unwind for FramePointers<M> {
    #[inline(always)]
    fn walk(&self, frames: &mut Frames<'_>) {
        if let Some(link) = self.link {
            frames.link(link.get());
        }
        let mut frame = self.first;
        'chain: while frame != 0 {
            // In pairs, which saves moving each caller into the register of its callee.
            for _ in 0..2 {
                let Some([caller, address]) = self.memory.frame(frame) else { break 'chain };
                if !frames.push(address as u64) {
                    return;
                }
                // Stacks grow down, so a chain that does not rise has ended, or is garbage or a loop.
                if caller <= core::mem::replace(&mut frame, caller) {
                    break 'chain;
                }
            }
        }
        if frame != 0 {
            frames.cut_short();
        }
    }
}

struct ThenUser<K, U> {
    kernel: K,
    pc: u64,
    user: U,
}

impl<K: Unwind, U: Unwind> Unwind for ThenUser<K, U> {
    #[inline(always)]
    fn walk(&self, frames: &mut Frames<'_>) {
        self.kernel.walk(frames);
        frames.enter_user();
        if frames.push(self.pc) {
            self.user.walk(frames);
        }
    }
}
