//! Writes records into words.

use super::Word;
use crate::format::buffer::layout::{extension_word, fuchsia_word, kind, size};

/// A place in a buffer. Room is reserved beforehand; a write past the end is dropped only so that
/// nothing here can panic.
pub(crate) struct Out<'a> {
    pub words: &'a [Word],
    pub at: usize,
}

/// The size of a note record with `len` bytes of fields.
pub(crate) const fn note_words(len: usize) -> usize {
    let prefix = if len < 0x80 { 1 } else { 2 };
    1 + (prefix + len).div_ceil(4)
}

impl Out<'_> {
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, values: [u32; N]) {
        if let Some(words) = self.words.get(self.at..).and_then(<[Word]>::first_chunk::<N>) {
            // Not `zip`, which is not always inlined.
            for (index, word) in words.iter().enumerate() {
                word.set(values.get(index).copied().unwrap_or(0));
            }
            self.at += N;
        }
    }

    /// A record of one 64-bit value.
    #[inline(always)]
    pub fn record(&mut self, first: u32, value: u64) {
        // By value, so that the caller keeps `self` in registers.
        #[inline(never)]
        fn put(words: &[Word], at: usize, first: u32, value: u64) -> usize {
            let mut out = Out { words, at };
            out.put([first, value as u32, (value >> 32) as u32]);
            out.at
        }
        self.at = put(self.words, self.at, first, value);
    }

    #[inline(always)]
    pub fn time(&mut self, ticks: u64) {
        self.record(fuchsia_word(kind::TIME, 0), ticks);
    }

    #[inline(always)]
    pub fn extension(&mut self, kind: u8, flags: u8, value: u64) {
        self.record(extension_word(kind, flags, size::ONE_VALUE), value);
    }

    /// A note record whose one field is a `number` below 2²⁸. That is padded to four bytes, so it
    /// is put together in a register.
    #[inline(always)]
    pub fn number_note(&mut self, tag: u8, number: u32) {
        let byte = |index: u32| u64::from(number >> (7 * index) & 0x7f) << (8 * index);
        let padded = byte(0) | byte(1) | byte(2) | byte(3) | 0x0080_8080;
        self.extension(kind::NOTE, tag, padded << 8 | size_of::<u32>() as u64);
    }

    /// A note record. `fields` is shorter than 16 KiB.
    #[inline(never)]
    pub fn note(&mut self, tag: u8, fields: &[u8]) {
        let len = fields.len();
        self.put([extension_word(kind::NOTE, tag, note_words(len))]);
        let (mut word, mut filled) = match len as u32 {
            short @ ..0x80 => (short, 8),
            long => (long & 0x7f | 0x80 | long >> 7 << 8, 16),
        };
        for byte in fields {
            if filled == 32 {
                self.put([word]);
                (word, filled) = (0, 0);
            }
            word |= u32::from(*byte) << filled;
            filled += 8;
        }
        self.put([word]);
    }
}
