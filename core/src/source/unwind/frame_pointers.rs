//! Follows a chain of frame pointers through memory of any kind.

use core::num::NonZeroU64;

use super::frames::{Frames, Unwind};
use super::memory::{StackMemory, unreadable_cause};
use crate::format::record::CutCause;

const MAX_HANDLER_FRAMES: usize = 32;

/// Follows a chain of frame pointers. A frame pointer of 0 ends it.
///
/// It is compiled into the handler, which makes it the cheapest walk in an optimised AArch64 kernel.
/// Others should use a [`CallStack`](super::CallStack): on x86 this one loses the caller of a
/// function that has no frame. Build the kernel with `-C force-frame-pointers=yes`.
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

    /// Where the walk starts. After [`after`](Self::after), that is the interrupted frame pointer.
    #[inline]
    pub const fn frame_pointer(&self) -> usize {
        self.first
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
            let is_readable = self.memory.frame(frame).is_some();
            frames.cut(if is_readable {
                CutCause::NoFramePointer
            } else {
                unreadable_cause(frame)
            });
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
