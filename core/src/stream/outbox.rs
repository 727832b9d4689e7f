//! Turns a kernel's buffers into frames or lines, one at a time, in a fixed amount of memory.

use base64::Engine;

use super::encode::{Encoder, FrameFull, Level};
use super::frame::LINE_PREFIX;
use crate::buffer::{Buffer, Entry, Records};
use crate::pack::Packer;
use crate::record::Note;

/// How a stream is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Frames as they are, for a channel of their own.
    Binary,
    /// A line of ASCII for each frame, a third larger, which can share a console with a log.
    Text,
}

/// Holds the largest group of records: a full stack, full branches and 31 counts, or 32 events'
/// description.
const FRAME_BYTES: usize = 3456;
const LINE_BYTES: usize = LINE_PREFIX.len() + FRAME_BYTES / 3 * 4 + 1;
/// A frame is sealed once it has this much. Larger ones lose more to a dropped byte.
const FILL_BYTES: usize = 640;

pub(crate) struct Outbox {
    format: Format,
    /// The length of the sealed frame or line.
    sealed: usize,
    encoder: Encoder<[u8; LINE_BYTES], 32>,
}

/// How far [`Outbox::fill`] got.
pub(crate) struct Filled {
    /// The word after the last record taken, and the task that runs there.
    pub position: usize,
    pub task: u64,
    /// About how many bytes of buffer that was.
    pub bytes: usize,
    pub more: bool,
}

impl Outbox {
    #[inline(always)]
    pub fn new(format: Format, run: u32) -> Self {
        Self { format, sealed: 0, encoder: Encoder::new([0; LINE_BYTES], run) }
    }

    #[inline(never)]
    fn push(&mut self, records: &Records<'_>, entry: &Entry<'_>) -> Result<(), FrameFull> {
        fn note<N: Note>(note: &N) -> (u8, impl Fn(&mut Packer<'_>)) {
            (N::TAG, |out: &mut Packer<'_>| note.pack(out))
        }
        let (cpu, time) = (records.buffer().cpu(), records.time());
        let mut push = |tag, pack: &dyn Fn(&mut Packer<'_>)| {
            self.encoder.push_note(cpu, time, tag, pack, FRAME_BYTES)
        };
        macro_rules! push {
            ($note:expr) => {{
                let (tag, pack) = note($note);
                push(tag, &pack)
            }};
        }
        match entry {
            Entry::Count(count) => push!(count),
            Entry::Value(value) => push!(value),
            Entry::Total(total) => push!(total),
            Entry::Loss(loss) => push!(loss),
            Entry::Switch(switch) => push!(switch),
            Entry::TaskCount(count) => push!(count),
            Entry::Packed { tag, fields } => {
                push(*tag, &|out| fields.iter().for_each(|byte| out.byte(*byte)))
            }
            Entry::Sample(sample) => self.encoder.push_sample(cpu, time, sample, FRAME_BYTES),
        }
    }

    /// Sends all of `buffer`, in as many frames as that takes.
    #[inline(never)]
    pub fn send_all(&mut self, buffer: Buffer<'_>, sink: &mut dyn FnMut(&[u8])) {
        let mut records = buffer.records();
        loop {
            let entry = next_entry(&mut records);
            let full = self.encoder.level.len >= FILL_BYTES;
            if full || entry.as_ref().is_none_or(|entry| self.push(&records, entry).is_err()) {
                if !self.encoder.is_empty() {
                    sink(self.seal());
                }
                let Some(entry) = entry else { return };
                let _ = self.push(&records, &entry);
            }
        }
    }

    /// Seals one frame with all of `buffer`, which is no more than a description or totals.
    pub fn seal_all(&mut self, buffer: Buffer<'_>) {
        let mut records = buffer.records();
        while let Some(entry) = next_entry(&mut records) {
            let _ = self.push(&records, &entry);
        }
        self.seal();
    }

    /// Fills the open frame with whole groups of records, if there are any.
    pub fn fill(&mut self, mut records: Records<'_>) -> Option<Filled> {
        let before = records.unread_bytes();
        let mut whole: Option<(Level, Filled)> = None;
        while let Some(entry) = next_entry(&mut records) {
            if self.push(&records, &entry).is_err() {
                break;
            }
            if let Some((position, task)) = records.boundary() {
                let unread = records.unread_bytes();
                let filled = Filled { position, task, bytes: before - unread, more: unread != 0 };
                whole = Some((self.encoder.level, filled));
                if self.encoder.level.len >= FILL_BYTES {
                    break;
                }
            }
        }
        let (level, filled) = whole.unzip();
        self.encoder.level = level.unwrap_or_default();
        filled
    }

    pub fn seal(&mut self) -> &[u8] {
        let len = self.encoder.seal().len();
        self.dress(len)
    }

    pub fn end(&mut self) -> &[u8] {
        let len = self.encoder.end().len();
        self.dress(len)
    }

    /// What was sealed last.
    pub fn sealed(&self) -> &[u8] {
        self.encoder.buffer.get(..self.sealed).unwrap_or_default()
    }

    /// Forgets the sealed frame, and the records of the open one.
    pub fn clear(&mut self) {
        (self.sealed, self.encoder.level) = (0, Level::default());
    }

    /// Makes a line of the frame if the format is text: in place, so from the back.
    #[inline(never)]
    fn dress(&mut self, len: usize) -> &[u8] {
        self.sealed = len;
        if self.format == Format::Text && len != 0 {
            let buffer = &mut self.encoder.buffer;
            for group in (0..len.div_ceil(3)).rev() {
                let mut digits = [0; 4];
                let bytes = buffer.get(group * 3..len.min(group * 3 + 3)).unwrap_or_default();
                let _ = base64::prelude::BASE64_STANDARD.encode_slice(bytes, &mut digits);
                let place = buffer.iter_mut().skip(LINE_PREFIX.len() + group * 4);
                place.zip(digits).for_each(|(byte, digit)| *byte = digit);
            }
            buffer.iter_mut().zip(LINE_PREFIX.bytes()).for_each(|(byte, prefix)| *byte = prefix);
            self.sealed = LINE_PREFIX.len() + len.div_ceil(3) * 4 + 1;
            buffer.get_mut(self.sealed - 1).into_iter().for_each(|byte| *byte = b'\n');
        }
        self.sealed()
    }
}

/// A live buffer is never corrupt, so an error just ends its run of records.
#[inline(never)]
fn next_entry<'a>(records: &mut Records<'a>) -> Option<Entry<'a>> {
    records.next_entry()?.ok()
}
