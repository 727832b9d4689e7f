//! Turns a kernel's buffers into packets or lines, one at a time, in a fixed amount of memory.

use base64ct::{Base64, Encoding};

use super::encode::{Encoder, Level, PacketFull};
use super::packet::LINE_PREFIX;
use crate::format::buffer::decode::{Entry, Packed, Records};
use crate::format::buffer::layout::Gap;
use crate::format::buffer::reader::Names;
use crate::format::pack::Packer;
use crate::format::record::{Note, Sample};

/// How a stream is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Packets as they are, for a channel of their own.
    Binary,
    /// A line of ASCII for each packet, a third larger, which can share a console with a log.
    Text,
}

/// Holds the largest sample, of 3,070 bytes, with 31 counts or on top of [`FILL_BYTES`]. It also
/// holds 32 events' description.
const PACKET_BYTES: usize = 3780;
const LINE_BYTES: usize = LINE_PREFIX.len() + PACKET_BYTES / 3 * 4 + 1;
/// A packet is sealed once it has this much. Larger ones lose more to a dropped byte.
const FILL_BYTES: usize = 640;
/// So many outer frames of a stack are left out if the last stack had them.
const REMEMBERED_FRAMES: usize = 64;

/// It is too large for a kernel's stack, so it lives in the storage.
pub(crate) struct PacketWriter {
    pub format: Format,
    /// What is left to send of the sealed packet or line.
    unsent: core::ops::Range<usize>,
    sealed: [u8; LINE_BYTES],
    encoder: Encoder<[u8; PACKET_BYTES], REMEMBERED_FRAMES>,
}

/// How far [`PacketWriter::fill_groups`] got.
pub(crate) struct Filled {
    /// The word after the last record taken, and the task and epoch there.
    pub position: usize,
    pub in_force: Gap,
    /// About how many bytes of buffer that was.
    pub bytes: usize,
    pub more: bool,
}

impl PacketWriter {
    pub const ZERO: Self = Self {
        format: Format::Binary,
        unsent: 0..0,
        sealed: [0; LINE_BYTES],
        encoder: Encoder::new([0; PACKET_BYTES], 0),
    };

    /// Begins the stream of the trace numbered `run`.
    pub fn restart(&mut self, run: u32) {
        self.unsent = 0..0;
        self.encoder.restart(run);
    }

    /// Moves the next of `records` into the open packet. `None` if there is none: a live buffer is
    /// never corrupt, so an error just ends its run of records.
    fn push_next(&mut self, records: &mut Records<'_>) -> Option<Result<(), PacketFull>> {
        fn packed<N: Note>(note: N, scratch: &mut [u8]) -> (u8, &[u8]) {
            (N::TAG, Packer::pack(scratch, |out| note.pack(out)).unwrap_or_default())
        }
        let sample = &mut Sample::default();
        let entry = records.next_entry(sample)?.ok()?;
        let (cpu, time) = (records.buffer().cpu(), records.time());
        // No note that is not packed already has more than four numbers.
        let scratch = &mut [0; 40];
        let (tag, fields) = match entry {
            Entry::Sample => return Some(self.encoder.push_sample(cpu, time, sample)),
            Entry::Count(count) => packed(count, scratch),
            Entry::Value(value) => packed(value, scratch),
            Entry::Total(total) => packed(total, scratch),
            Entry::Loss(loss) => packed(loss, scratch),
            Entry::Switch(switch) => packed(switch, scratch),
            Entry::TaskCount(count) => packed(count, scratch),
            Entry::Packed(note) => return Some(self.push_note(cpu, time, &note)),
        };
        Some(self.push_note(cpu, time, &Packed { tag, fields, lifetime: None }))
    }

    #[inline(never)]
    fn push_note(
        &mut self,
        cpu: Option<u32>,
        time: u64,
        note: &Packed<'_>,
    ) -> Result<(), PacketFull> {
        self.encoder.push_note(cpu, time, note.tag, &|out| {
            out.raw(note.fields);
            note.epochs().into_iter().flatten().for_each(|epoch| out.option(epoch));
        })
    }

    /// Fills the open packet with the names after the serial number `sent`, which it moves on.
    /// Says whether there were any.
    pub fn fill_names(&mut self, names: &dyn Names, sent: &mut u32) -> bool {
        names.for_each_after(*sent, &mut |name| {
            *sent = name.serial;
            self.push_note(None, name.time, &name.note).is_ok() && !self.is_filled()
        });
        !self.encoder.is_empty()
    }

    /// Whether the open packet should be sealed.
    fn is_filled(&self) -> bool {
        self.encoder.level.len >= FILL_BYTES
    }

    /// Fills the open packet from `records`, and says whether they may hold more.
    pub fn fill(&mut self, records: &mut Records<'_>) -> bool {
        while !self.is_filled() {
            if self.push_next(records).is_none() {
                return false;
            }
        }
        true
    }

    /// Puts all of `records` into the open packet. They are no more than a description or totals.
    pub fn fill_all(&mut self, records: &mut Records<'_>) {
        while self.push_next(records).is_some() {}
    }

    /// Fills the open packet with whole groups of records, if there are any.
    pub fn fill_groups(&mut self, records: &mut Records<'_>) -> Option<Filled> {
        let before = records.unread_bytes();
        let mut whole: Option<(Level, Filled)> = None;
        while let Some(Ok(())) = self.push_next(records) {
            if let Some((position, in_force)) = records.boundary() {
                let unread = records.unread_bytes();
                let filled =
                    Filled { position, in_force, bytes: before - unread, more: unread != 0 };
                whole = Some((self.encoder.level, filled));
                if self.is_filled() {
                    break;
                }
            }
        }
        let (level, filled) = whole.unzip();
        self.encoder.level = level.unwrap_or(Level::EMPTY);
        filled
    }

    /// Forgets the records of the open packet.
    pub fn discard(&mut self) {
        self.encoder.level = Level::EMPTY;
    }

    /// Makes the open packet the one to send, if it has a record.
    pub fn seal(&mut self) {
        self.unsent = 0..format(self.format, self.encoder.seal(), &mut self.sealed).unwrap_or(0);
    }

    /// Makes the packet that ends the trace the one to send.
    pub fn end(&mut self) {
        self.unsent = 0..format(self.format, self.encoder.end(), &mut self.sealed).unwrap_or(0);
    }

    pub fn unsent(&self) -> &[u8] {
        self.sealed.get(self.unsent.clone()).unwrap_or_default()
    }

    pub fn mark_sent(&mut self, bytes: usize) {
        self.unsent.start += bytes.min(self.unsent.len());
    }
}

/// Writes `packet` to `out` as it is sent, and returns the length.
fn format(format: Format, packet: &[u8], out: &mut [u8]) -> Option<usize> {
    if format == Format::Binary || packet.is_empty() {
        return Packer::pack(out, |out| out.raw(packet)).map(<[u8]>::len);
    }
    let (prefix, rest) = out.split_first_chunk_mut::<{ LINE_PREFIX.len() }>()?;
    prefix.copy_from_slice(LINE_PREFIX.as_bytes());
    let digits = Base64::encode(packet, rest).ok()?.len();
    *rest.get_mut(digits)? = b'\n';
    Some(LINE_PREFIX.len() + digits + 1)
}
