//! A word of shared memory.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::AtomicU32;
use crate::format::buffer::layout::Load;

/// Little-endian in memory on every target. 32 bits, because that is the alignment of Fuchsia's
/// records and the widest atomic that every target has.
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct Word(pub(super) AtomicU32);

impl Word {
    #[inline]
    pub fn set(&self, value: u32) {
        self.0.store(value.to_le(), Relaxed);
    }

    #[inline]
    pub fn publish(&self, value: u32) {
        self.0.store(value.to_le(), Release);
    }

    #[inline]
    pub fn acquire(&self) -> u32 {
        u32::from_le(self.0.load(Acquire))
    }

    /// One attempt to replace `current`, so that the interrupt never waits.
    pub fn replace(&self, current: u32, new: u32) -> bool {
        self.0.compare_exchange(current.to_le(), new.to_le(), AcqRel, Relaxed).is_ok()
    }

    /// Applies `change` and returns the word as it was. It retries, so readers alone use it.
    #[inline]
    pub fn update(&self, change: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let change = |word| change(u32::from_le(word)).map(u32::to_le);
        self.0.fetch_update(AcqRel, Acquire, change).ok().map(u32::from_le)
    }

    #[inline]
    pub fn set_pair([low, high]: &[Self; 2], value: u64) {
        high.set((value >> 32) as u32);
        low.set(value as u32);
    }

    pub fn set_magic(words: &[Self; 4], magic: &[u8; 16]) {
        let values = magic.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        words.iter().zip(values).for_each(|(word, value)| word.set(value));
    }
}

impl Load for Word {
    #[inline]
    fn load(&self) -> u32 {
        u32::from_le(self.0.load(Relaxed))
    }
}

/// # Safety
/// Every write to `words` has happened before this call, and there is none while the result lives.
#[allow(unsafe_code)]
pub(super) unsafe fn as_bytes(words: &[Word]) -> &[u8] {
    // SAFETY: a `Word` is an initialised `u32`, bytes need no alignment, and the caller promises
    // that they do not change.
    unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
