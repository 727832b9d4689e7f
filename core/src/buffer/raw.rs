//! Records exactly as a buffer holds them.

use zerocopy::FromBytes;

use super::layout::{kind, record_words};
use crate::record::Branch;
use crate::{DecodeError, EventId};

/// One of Fuchsia's six records, or one of ours that Fuchsia does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are Fuchsia's")]
pub enum RawRecord<'a> {
    /// The time of the records up to the next one. With an event, it is also that event's tick.
    Time { event: EventId, ticks: u64 },
    /// A sample with no program counter.
    Tick { event: EventId },
    /// Events since the last sample or count.
    Count { event: EventId, count: u64 },
    /// A reading of a gauge.
    Value { event: EventId, value: u64 },
    /// A sample.
    Pc { event: EventId, space: u64, pc: u64 },
    /// A sample's last branches, newest first.
    LastBranch { event: EventId, space: u64, branches: &'a [Branch] },
    /// A record of type 0x80 or above, which carries its length.
    Extension { kind: u8, flags: u8, payload: &'a [u8] },
}

/// A run of whole records.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Segment<'a> {
    pub bytes: &'a [u8],
    /// Where `bytes` starts in its buffer.
    pub offset: usize,
    /// The buffer's header promised more than `bytes`.
    pub cut: bool,
}

/// The little-endian number at byte `at`, or 0 past the end.
#[inline(always)]
pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

#[inline(always)]
pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u32::from_le_bytes(*bytes))
}

/// As many `T` as `bytes` holds from byte `at`.
#[inline(always)]
pub(crate) fn slice_at<T>(bytes: &[u8], at: usize) -> &[T]
where
    T: FromBytes + zerocopy::Immutable + zerocopy::Unaligned,
{
    let rest = bytes.get(at..).unwrap_or_default();
    <[T]>::ref_from_prefix(rest).map(|(items, _)| items).unwrap_or_default()
}

impl<'a> Segment<'a> {
    pub fn whole(bytes: &'a [u8], offset: usize) -> Self {
        Self { bytes, offset, cut: false }
    }

    /// The next record's type, without moving on.
    #[inline(always)]
    pub fn peek(&self) -> Option<u8> {
        self.bytes.first().copied()
    }

    /// Takes the next record. After an error the segment is empty, so loops end.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Result<RawRecord<'a>, DecodeError>> {
        if self.bytes.is_empty() && !self.cut {
            return None;
        }
        let first = u32_at(self.bytes, 0);
        let record = match record_words(first, || u32_at(self.bytes, 4)) {
            Ok(words) => self.bytes.split_off(..words * 4),
            Err(what) if self.bytes.len() >= 4 => return Some(Err(self.fail(Some(what)))),
            Err(_) => None,
        };
        let Some(record) = record else { return Some(Err(self.fail(None))) };
        self.offset += record.len();

        let (event, value) = (EventId((first >> 16) as u16), u64_at(record, 4));
        Some(Ok(match first as u8 {
            kind::TIME => RawRecord::Time { event, ticks: value },
            kind::PC => RawRecord::Pc { event, space: value, pc: u64_at(record, 12) },
            kind::TICK => RawRecord::Tick { event },
            kind::COUNT => RawRecord::Count { event, count: value },
            kind::VALUE => RawRecord::Value { event, value },
            kind::LAST_BRANCH => {
                let (space, branches) = (u64_at(record, 8), slice_at(record, 16));
                RawRecord::LastBranch { event, space, branches }
            }
            kind => {
                let payload = record.get(4..).unwrap_or_default();
                RawRecord::Extension { kind, flags: (first >> 8) as u8, payload }
            }
        }))
    }

    /// Gives up on the rest. Without a `reason`, the record runs past the end.
    #[cold]
    fn fail(&mut self, reason: Option<&'static str>) -> DecodeError {
        let Self { offset, cut, .. } = core::mem::take(self);
        match reason {
            None if cut => DecodeError::truncated(offset),
            _ => DecodeError::corrupt(offset, reason.unwrap_or("a record runs past the end")),
        }
    }
}

/// A buffer's records with their offsets, oldest first. Made by
/// [`Buffer::raw_records`](super::Buffer::raw_records).
#[derive(Clone, Debug)]
pub struct RawRecords<'a>(pub(super) [Segment<'a>; 2]);

impl<'a> Iterator for RawRecords<'a> {
    type Item = Result<(usize, RawRecord<'a>), DecodeError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.iter_mut().find_map(|segment| {
            let offset = segment.offset;
            Some(segment.take()?.map(|record| (offset, record)))
        })
    }
}
