//! Puts a buffer's raw records together into the record model.

use super::Buffer;
use super::layout::{Gap, NO_TASK, kind};
use super::raw::{RawRecord, Segment, slice_at, u32_at, u64_at};
use crate::pack::Unpacker;
use crate::record::{
    Count, Data, EventInfo, Loss, LossCause, Note, Privilege, Record, Sample, Stack, Switch,
    TaskCount, Total, Value,
};
use crate::{Config, DecodeError, EventId};

/// A record that is decoded no further than a stream needs. Notes stay packed, so that a kernel
/// which only sends its trace links no code to read them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Entry<'a> {
    Sample(Sample<'a>),
    Count(Count),
    Value(Value),
    Total(Total),
    Loss(Loss),
    Switch(Switch),
    TaskCount(TaskCount),
    Packed { tag: u8, fields: &'a [u8] },
}

/// One buffer's records. Made by [`Buffer::records`].
///
/// An error ends the run of records that it is in; the totals still follow.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    /// What has not been read yet.
    rest: Buffer<'a>,
    current: Segment<'a>,
    /// The whole description, which has the rates.
    description: &'a [u8],
    last_rate: (EventId, u64),
    in_description: bool,
    time: u64,
    task: u64,
    /// The offset after a LAST_BRANCH record that a sample has taken already.
    taken_branches: usize,
}

fn known(task: u64) -> Option<u64> {
    (task != NO_TASK).then_some(task)
}

fn loss<'a>(gap: Gap, cause: LossCause) -> Entry<'a> {
    Entry::Loss(Loss::new(gap.samples, gap.others, cause))
}

impl<'a> Records<'a> {
    pub(super) fn new(buffer: Buffer<'a>) -> Self {
        Self {
            rest: buffer,
            current: Segment::whole(buffer.description, 0),
            description: buffer.description,
            last_rate: (EventId(0), 1),
            in_description: true,
            time: buffer.started_at,
            task: buffer.before.task,
            taken_branches: 0,
        }
    }

    pub(crate) fn without_description(mut self) -> Self {
        self.current = Segment::default();
        self
    }

    pub(crate) fn buffer(&self) -> &Buffer<'a> {
        &self.rest
    }

    pub(crate) fn time(&self) -> u64 {
        self.time
    }

    /// Where a later reader can take over, as a word and a task, if a group starts here.
    pub(crate) fn boundary(&mut self) -> Option<(usize, u64)> {
        // A sample has taken its branches already, even where its counts come between.
        if matches!(self.current.peek(), Some(kind::LAST_BRANCH | kind::BRANCHES)) {
            self.current.take();
        }
        let starts_group = self.current.peek().is_none_or(|next| next == kind::TIME);
        (starts_group && !self.in_description).then_some((self.current.offset / 4, self.task))
    }

    pub(crate) fn unread_bytes(&self) -> usize {
        let [older, wrapped] = self.rest.record_bytes();
        self.current.bytes.len() + older.len() + wrapped.len()
    }

    #[inline(always)]
    pub(crate) fn next_entry(&mut self) -> Option<Result<Entry<'a>, DecodeError>> {
        loop {
            let (event, space, pc) = match self.current.take() {
                Some(Ok(RawRecord::Time { event, ticks })) => {
                    self.time = ticks;
                    if event.0 == 0 {
                        continue;
                    }
                    (event, 0, None)
                }
                Some(Ok(RawRecord::Pc { event, space, pc })) => (event, space, Some(pc)),
                Some(Ok(RawRecord::Tick { event })) => (event, 0, None),
                Some(Ok(other)) => match self.other_entry(other) {
                    Some(entry) => return Some(Ok(entry)),
                    None => continue,
                },
                Some(Err(error)) => return Some(Err(error)),
                None => match self.next_part()? {
                    Some(entry) => return Some(Ok(entry)),
                    None => continue,
                },
            };
            let mut sample = Sample { pc, space, ..self.sample(event) };
            if self.current.peek().is_some_and(|next| next != kind::TIME) {
                self.complete(&mut sample);
            }
            return Some(Ok(Entry::Sample(sample)));
        }
    }

    #[inline(always)]
    fn sample(&mut self, event: EventId) -> Sample<'a> {
        if self.last_rate.0 != event {
            self.last_rate = (event, rate_of(self.description, event).max(1));
        }
        // Fuchsia's own buffers have no description, and do not record the privilege level.
        let privilege =
            if self.description.is_empty() { Privilege::Unknown } else { Privilege::Kernel };
        let (weight, task) = (self.last_rate.1, known(self.task));
        Sample { event, weight, privilege, task, ..Sample::default() }
    }

    /// Adds what the records after a sample say about it.
    fn complete(&mut self, sample: &mut Sample<'a>) {
        let mut ahead = self.current;
        let mut adjacent = true;
        // Fuchsia writes the branches last, after a record for each of the other events.
        for _ in 0..Config::MAX_EVENTS + 4 {
            // Records that only complete the sample are taken with it, as far as they are next.
            let next = ahead.offset == self.current.offset;
            match ahead.take() {
                Some(Ok(RawRecord::Extension { kind, flags, payload })) if adjacent => {
                    if extend(sample, kind, flags, payload) && next {
                        self.current = ahead;
                    }
                }
                Some(Ok(RawRecord::LastBranch { event, space, branches })) => {
                    if event == sample.event && ahead.offset != self.taken_branches {
                        (sample.branches, sample.space) = (branches, space);
                        self.taken_branches = ahead.offset;
                        self.current = if next { ahead } else { self.current };
                    }
                    return;
                }
                Some(Ok(RawRecord::Pc { .. } | RawRecord::Tick { .. })) => adjacent = false,
                Some(Ok(RawRecord::Time { .. }) | Err(_)) | None => return,
                Some(Ok(_)) => {}
            }
        }
    }

    fn other_entry(&mut self, record: RawRecord<'a>) -> Option<Entry<'a>> {
        let (kind, flags, payload) = match record {
            RawRecord::Count { event, count } => {
                return Some(Entry::Count(Count::new(event, count)));
            }
            RawRecord::Value { event, value } => {
                return Some(Entry::Value(Value::new(event, value)));
            }
            RawRecord::LastBranch { event, space, branches }
                if self.current.offset != self.taken_branches =>
            {
                return Some(Entry::Sample(Sample { space, branches, ..self.sample(event) }));
            }
            RawRecord::Extension { kind, flags, payload } => (kind, flags, payload),
            _ => return None,
        };
        let first = u64_at(payload, 0);
        Some(match kind {
            kind::LOSS => {
                self.task = u64_at(payload, 16);
                Entry::Loss(Loss::new(first, u64_at(payload, 8), LossCause::Full))
            }
            kind::SWITCH => {
                let from = core::mem::replace(&mut self.task, first);
                Entry::Switch(Switch::new(known(from), known(first)))
            }
            kind::TASK_COUNT => {
                let event = EventId(u32_at(payload, 0) as u16);
                Entry::TaskCount(TaskCount::new(known(self.task), event, u64_at(payload, 4)))
            }
            kind::NOTE => Entry::Packed { tag: flags, fields: Unpacker(payload).bytes()? },
            _ => return None,
        })
    }

    /// Moves past the end of a segment. `Some(None)` means that another one has begun.
    fn next_part(&mut self) -> Option<Option<Entry<'a>>> {
        let rest = &mut self.rest;
        if core::mem::take(&mut self.in_description) {
            self.current = core::mem::take(&mut rest.segments[0]);
            return Some(rest.before.is_loss().then(|| loss(rest.before, LossCause::Overwritten)));
        }
        let wrapped = core::mem::take(&mut rest.segments[1]);
        if wrapped.cut || !wrapped.bytes.is_empty() {
            self.current = wrapped;
            return Some(None);
        }
        let after = core::mem::replace(&mut rest.after, Gap::NONE);
        if after.is_loss() {
            return Some(Some(loss(after, LossCause::Full)));
        }
        let stop = rest.stop.as_mut()?;
        self.time = stop.time;
        stop.take_total().map(|total| Some(Entry::Total(total)))
    }
}

/// Whether the record was about the sample.
fn extend<'a>(sample: &mut Sample<'a>, kind: u8, flags: u8, payload: &'a [u8]) -> bool {
    match kind {
        kind::DETAIL => {
            sample.weight = sample.weight.saturating_mul(u64_at(payload, 0));
            let user = flags & kind::USER != 0;
            sample.privilege = if user { Privilege::User } else { Privilege::Kernel };
        }
        kind::STACK => {
            let frames = slice_at(payload, 12);
            sample.stack = Stack {
                frames,
                kernel_frames: frames.len().min(u32_at(payload, 0) as usize),
                link: (flags & kind::LINK != 0).then(|| u64_at(payload, 4)),
                cut_short: flags & kind::CUT_SHORT != 0,
            };
        }
        kind::BRANCHES => sample.branches = slice_at(payload, 0),
        _ => return false,
    }
    true
}

/// The rate that a description gives `event`, or 0.
#[inline(never)]
fn rate_of(description: &[u8], event: EventId) -> u64 {
    let mut notes = Segment::whole(description, 0);
    while let Some(Ok(RawRecord::Extension { flags: tag, payload, .. })) = notes.take() {
        let mut fields = Unpacker(Unpacker(payload).bytes().unwrap_or_default());
        if tag == EventInfo::TAG && fields.narrow() == Some(event.0) {
            return fields.number().unwrap_or_default();
        }
    }
    0
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, DecodeError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let data = loop {
            break match self.next_entry()? {
                Ok(Entry::Sample(sample)) => sample.into(),
                Ok(Entry::Count(count)) => count.into(),
                Ok(Entry::Value(value)) => value.into(),
                Ok(Entry::Total(total)) => total.into(),
                Ok(Entry::Loss(loss)) => loss.into(),
                Ok(Entry::Switch(switch)) => switch.into(),
                Ok(Entry::TaskCount(count)) => count.into(),
                Ok(Entry::Packed { tag, fields }) => match Data::unpack(tag, fields) {
                    Ok(Some(data)) => data,
                    Ok(None) => continue,
                    Err(what) => {
                        let size = crate::store::note_words(fields.len()) * 4;
                        let offset = self.current.offset.saturating_sub(size);
                        return Some(Err(DecodeError::corrupt(offset, what)));
                    }
                },
                Err(error) => return Some(Err(error)),
            };
        };
        Some(Ok(Record { cpu: self.rest.cpu, time: self.time, data }))
    }
}
