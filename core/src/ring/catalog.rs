//! Names of tasks and images, which have to outlive the records that a buffer overwrites.

use super::reservation::Reservation;
use super::word::Word;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::{CATALOG_MAGIC, CatalogHeader};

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
        let start = self.published().len();
        let mut out = Reservation::new(self.words.get(start..).unwrap_or_default());
        out.time(time);
        out.note(tag, fields);
        let Some(written) = out.written() else { return false };
        self.header.version.set(1);
        Word::set_magic(&self.header.magic, &CATALOG_MAGIC);
        self.header.words.publish((start + written) as u32);
        true
    }
}
