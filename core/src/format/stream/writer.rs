//! Turns a kernel's buffers into packets or lines, one at a time, in a fixed amount of memory.

use base64ct::{Base64, Encoding};

use super::encode::{Encoder, Level, PacketFull};
use super::packet::LINE_PREFIX;
use crate::format::buffer::{Buffer, Entry, Kinds, Records};
use crate::format::pack::Packer;
use crate::format::record::Note;

/// How a stream is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Packets as they are, for a channel of their own.
    Binary,
    /// A line of ASCII for each packet, a third larger, which can share a console with a log.
    Text,
}

/// Holds the largest sample, of 2,825 bytes, with 31 counts or on top of [`FILL_BYTES`]. It also
/// holds 32 events' description.
const PACKET_BYTES: usize = 3510;
const LINE_BYTES: usize = LINE_PREFIX.len() + PACKET_BYTES / 3 * 4 + 1;
/// A packet is sealed once it has this much. Larger ones lose more to a dropped byte.
const FILL_BYTES: usize = 640;

pub(crate) struct PacketWriter {
    format: Format,
    /// The length of the sealed packet or line.
    sealed: usize,
    encoder: Encoder<[u8; LINE_BYTES], 32>,
}

/// How far [`PacketWriter::fill`] got.
pub(crate) struct Filled {
    /// The word after the last record taken, and the task that runs there.
    pub position: usize,
    pub task: u64,
    /// About how many bytes of buffer that was.
    pub bytes: usize,
    pub more: bool,
}

impl PacketWriter {
    #[inline(always)]
    pub fn new(format: Format, run: u32) -> Self {
        Self { format, sealed: 0, encoder: Encoder::new([0; LINE_BYTES], run) }
    }

    /// Moves the next of `records` into the open packet. `None` if there is none: a live buffer is
    /// never corrupt, so an error just ends its run of records.
    #[inline(never)]
    fn push_next(&mut self, records: &mut Records<'_>) -> Option<Result<(), PacketFull>> {
        fn packed<N: Note>(note: N, mut out: Packer<'_>) -> (u8, &[u8]) {
            note.pack(&mut out);
            (N::TAG, out.finish().unwrap_or_default())
        }
        let kinds = Kinds::linked();
        let entry = records.next_entry(kinds)?.ok()?;
        let (cpu, time) = (records.buffer().cpu(), records.time());
        // No note that is not packed already has more than four numbers.
        let scratch = &mut [0; 40];
        let out = Packer::new(scratch);
        let (tag, fields) = match entry {
            Entry::Sample(sample) => {
                return Some(self.encoder.push_sample(
                    cpu,
                    time,
                    &sample,
                    kinds.stacks,
                    PACKET_BYTES,
                ));
            }
            Entry::Count(count) => packed(count, out),
            Entry::Total(total) => packed(total, out),
            Entry::Loss(loss) => packed(loss, out),
            Entry::Switch(switch) if kinds.tasks => packed(switch, out),
            Entry::TaskCount(count) if kinds.tasks => packed(count, out),
            Entry::Packed { tag, fields } => (tag, fields),
            // This kernel never writes these.
            Entry::Value(_) | Entry::Switch(_) | Entry::TaskCount(_) => return Some(Ok(())),
        };
        Some(self.encoder.push_note(cpu, time, tag, |out| out.bytes(fields), PACKET_BYTES))
    }

    /// Sends the description of `buffer` and, if `whole`, the rest, in as many packets as that takes.
    #[inline(always)]
    pub fn send(&mut self, buffer: Buffer<'_>, whole: bool, sink: &mut dyn FnMut(&[u8])) {
        let (mut records, mut more) = (buffer.records(), true);
        while more {
            more = (whole || records.is_describing()) && self.push_next(&mut records).is_some();
            if self.encoder.level.len >= if more { FILL_BYTES } else { 1 } {
                sink(self.seal());
            }
        }
    }

    /// Seals one packet with all of `buffer`, which is no more than a description or totals.
    pub fn seal_all(&mut self, buffer: Buffer<'_>) {
        let mut records = buffer.records();
        while self.push_next(&mut records).is_some() {}
        self.seal();
    }

    /// Fills the open packet with whole groups of records, if there are any.
    pub fn fill(&mut self, mut records: Records<'_>) -> Option<Filled> {
        let before = records.unread_bytes();
        let mut whole: Option<(Level, Filled)> = None;
        while let Some(Ok(())) = self.push_next(&mut records) {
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

    /// Forgets the sealed packet, and the records of the open one.
    pub fn clear(&mut self) {
        (self.sealed, self.encoder.level) = (0, Level::default());
    }

    /// Makes a line of the packet if the format is text: in place, so from the back.
    #[inline(never)]
    fn dress(&mut self, len: usize) -> &[u8] {
        self.sealed = len;
        if self.format == Format::Text && len != 0 {
            let (buffer, groups) = (&mut self.encoder.buffer, len.div_ceil(3));
            // Whole groups take a third of the code that any length does.
            put(buffer, len, &[0; 2]);
            for group in (0..groups).rev() {
                let bytes = buffer.get(group * 3..).and_then(<[u8]>::first_chunk::<3>).copied();
                let digits = buffer
                    .get_mut(LINE_PREFIX.len() + group * 4..)
                    .and_then(<[u8]>::first_chunk_mut::<4>);
                let _ = bytes.zip(digits).map(|(bytes, digits)| Base64::encode(&bytes, digits));
            }
            let (end, padding) = (LINE_PREFIX.len() + groups * 4, groups * 3 - len);
            put(buffer, 0, LINE_PREFIX.as_bytes());
            put(buffer, end - padding, b"==");
            put(buffer, end, b"\n");
            self.sealed = end + 1;
        }
        self.sealed()
    }
}

#[inline(never)]
fn put(buffer: &mut [u8], at: usize, bytes: &[u8]) {
    Packer::new(buffer.get_mut(at..).unwrap_or_default()).raw(bytes);
}
