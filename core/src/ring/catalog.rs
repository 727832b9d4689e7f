//! Names of tasks and images, which have to outlive the records that a buffer overwrites.

use super::{Out, Word, note_words};
use crate::format::buffer::layout::{CATALOG_MAGIC, CatalogHeader, VERSION, size};

/// 16 KiB: some 500 task names.
const WORDS: usize = 4096;

#[repr(C)]
pub(crate) struct Catalog {
    header: CatalogHeader<Word>,
    words: [Word; WORDS],
    appending: spin::mutex::SpinMutex<()>,
}

impl Catalog {
    pub const fn new() -> Self {
        let header =
            CatalogHeader { magic: Word::zeros(), version: Word::zero(), words: Word::zero() };
        Self { header, words: Word::zeros(), appending: spin::mutex::SpinMutex::new(()) }
    }

    pub fn published(&self) -> &[Word] {
        self.words.get(..self.header.words.acquire() as usize).unwrap_or_default()
    }

    /// Adds a note, if there is room.
    pub fn append(&self, time: u64, tag: u8, fields: &[u8]) -> bool {
        let _only_writer = self.appending.lock();
        let mut out = Out { words: &self.words, at: self.published().len() };
        if out.at + size::ONE_VALUE + note_words(fields.len()) > WORDS {
            return false;
        }
        self.header.version.set(VERSION);
        Word::set_magic(&self.header.magic, &CATALOG_MAGIC);
        out.time(time);
        out.note(tag, fields);
        self.header.words.publish(out.at as u32);
        true
    }
}
