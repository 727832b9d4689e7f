//! Puts a buffer's raw records together into the record model.

use super::Buffer;
use super::layout::{Gap, NO_TASK, fuchsia_word, kind, size};
use super::raw::{Segment, Stored, slice_at, u32_at, u64_at};
use crate::format::error::DecodeError;
use crate::format::event::{EventId, MAX_EVENTS};
use crate::format::pack::Unpacker;
use crate::format::record::{
    Count, Data, EventInfo, Loss, LossCause, Note, Privilege, Record, Sample, Stack, Switch,
    TaskCount, Total, Value,
};
use crate::linked;

const PLAIN_BYTES: usize = 4 * (size::ONE_VALUE + size::PC);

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

/// Which records a buffer may hold, so that a kernel links no code for those that it never writes.
#[derive(Clone, Copy)]
pub(crate) struct Kinds {
    /// It is from a file, so it may be damaged, or hold what only Fuchsia writes.
    foreign: bool,
    pub stacks: bool,
    branches: bool,
    pub tasks: bool,
}

impl Kinds {
    const ALL: Self = Self { foreign: true, stacks: true, branches: true, tasks: true };

    /// Those of this kernel's own buffers.
    #[inline(always)]
    pub fn linked() -> Self {
        Self {
            foreign: false,
            stacks: linked::STACKS.is_used(),
            branches: linked::BRANCHES.is_used(),
            tasks: linked::TASKS.is_used(),
        }
    }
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

    /// Whether the next record is of the description.
    pub(crate) fn is_describing(&self) -> bool {
        self.in_description && !self.current.bytes.is_empty()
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
    pub(crate) fn next_entry(&mut self, kinds: Kinds) -> Option<Result<Entry<'a>, DecodeError>> {
        loop {
            let entry = match self.current.take() {
                Some(record) => self.entry(record, kinds),
                None => match kinds.foreign.then(|| self.current.finish()).flatten() {
                    Some(error) => return Some(Err(error)),
                    None => self.next_part(kinds)?,
                },
            };
            if let Some(entry) = entry {
                return Some(Ok(entry));
            }
        }
    }

    /// The usual group, which is a time and a PC of the same event as before, in one step.
    #[inline(always)]
    fn take_plain_sample(&mut self) -> Option<Sample<'a>> {
        let (group, rest) = self.current.bytes.split_first_chunk::<PLAIN_BYTES>()?;
        let (time_word, pc_word) = (u32_at(group, 0), u32_at(group, 12));
        let plain = time_word == fuchsia_word(kind::TIME, 0)
            && pc_word == fuchsia_word(kind::PC, self.last_rate.0.0)
            && rest.first() == Some(&kind::TIME);
        plain.then(|| {
            (self.current.bytes, self.time) = (rest, u64_at(group, 4));
            self.current.offset += PLAIN_BYTES;
            Sample { space: u64_at(group, 16), pc: Some(u64_at(group, 24)), ..self.sample() }
        })
    }

    /// A sample of the event whose rate was looked up last.
    #[inline(always)]
    fn sample(&self) -> Sample<'a> {
        // Fuchsia's own buffers have no description, and do not record the privilege level.
        let privilege =
            if self.description.is_empty() { Privilege::Unknown } else { Privilege::Kernel };
        let ((event, weight), task) = (self.last_rate, known(self.task));
        Sample { event, weight, privilege, task, ..Sample::default() }
    }

    /// What `record` says, unless that is only the time or has been told with a sample.
    #[inline(always)]
    fn entry(&mut self, record: Stored<'a>, kinds: Kinds) -> Option<Entry<'a>> {
        let (event, first) = (record.event(), record.field(0));
        let (mut space, mut pc, mut branches) = (0, None, &[][..]);
        match record.kind() {
            kind::TIME => {
                self.time = first;
                (kinds.foreign && event.0 != 0).then_some(())?
            }
            kind::TICK => {}
            kind::PC => (space, pc) = (first, Some(record.field(8))),
            kind::LAST_BRANCH if kinds.foreign && self.current.offset != self.taken_branches => {
                (space, branches) = record.last_branch()
            }
            kind::COUNT => return Some(Entry::Count(Count::new(event, first))),
            kind::VALUE if kinds.foreign => return Some(Entry::Value(Value::new(event, first))),
            kind::LOSS => {
                self.task = record.field(16);
                return Some(Entry::Loss(Loss::new(first, record.field(8), LossCause::Full)));
            }
            kind::SWITCH if kinds.tasks => {
                let from = core::mem::replace(&mut self.task, first);
                return Some(Entry::Switch(Switch::new(known(from), known(first))));
            }
            kind::TASK_COUNT if kinds.tasks => {
                let count =
                    TaskCount::new(known(self.task), EventId(first as u16), record.field(4));
                return Some(Entry::TaskCount(count));
            }
            kind::NOTE => {
                return Some(Entry::Packed { tag: record.flags(), fields: fields(record)? });
            }
            _ => return None,
        }
        if self.last_rate.0 != event {
            self.last_rate = (event, rate_of(self.description, event).max(1));
        }
        let mut sample = Sample { pc, space, branches, ..self.sample() };
        sample.task = sample.task.filter(|_| kinds.tasks);
        if record.kind() != kind::LAST_BRANCH {
            self.complete(&mut sample, kinds);
        }
        Some(Entry::Sample(sample))
    }

    /// Adds what the records after a sample say about it.
    #[inline(always)]
    fn complete(&mut self, sample: &mut Sample<'a>, kinds: Kinds) {
        let mut ahead = self.current;
        let mut adjacent = true;
        // Fuchsia writes the branches last, after a record for each of the other events.
        for _ in 0..MAX_EVENTS + 4 {
            // Records that only complete the sample are taken with it, as far as they are next.
            let next = ahead.offset == self.current.offset;
            let Some(record) = ahead.take() else { return };
            let taken = match record.kind() {
                kind::TIME => return,
                kind::PC | kind::TICK => {
                    adjacent = false;
                    false
                }
                kind::LAST_BRANCH
                    if kinds.branches
                        && record.event() == sample.event
                        && ahead.offset != self.taken_branches =>
                {
                    (sample.space, sample.branches) = record.last_branch();
                    self.taken_branches = ahead.offset;
                    true
                }
                _ => adjacent && extend(sample, record, kinds),
            };
            if taken && next {
                self.current = ahead;
            }
            if record.kind() == kind::LAST_BRANCH {
                return;
            }
        }
    }

    /// Moves past the end of a segment. `Some(None)` means that another one has begun.
    #[inline(always)]
    fn next_part(&mut self, kinds: Kinds) -> Option<Option<Entry<'a>>> {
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
        stop.take_total(kinds.foreign).map(|total| Some(Entry::Total(total)))
    }
}

/// Whether the record was about the sample.
#[inline(always)]
fn extend<'a>(sample: &mut Sample<'a>, record: Stored<'a>, kinds: Kinds) -> bool {
    let has = |flag: u8| record.flags() & flag != 0;
    match record.kind() {
        kind::DETAIL => {
            sample.weight = sample.weight.saturating_mul(record.field(0));
            sample.privilege = if has(kind::USER) { Privilege::User } else { Privilege::Kernel };
            sample.masked = has(kind::MASKED);
        }
        kind::STACK if kinds.stacks => {
            let frames = slice_at(record.payload, 12);
            sample.stack = Stack {
                frames,
                kernel_frames: frames.len().min(record.field(0) as u32 as usize),
                link: has(kind::LINK).then(|| record.field(4)),
                cut_short: has(kind::CUT_SHORT),
            };
        }
        kind::BRANCHES if kinds.branches => sample.branches = slice_at(record.payload, 0),
        _ => return false,
    }
    true
}

/// The packed fields of a note record.
#[inline(never)]
fn fields(note: Stored<'_>) -> Option<&[u8]> {
    Unpacker(note.payload).bytes()
}

/// The rate that a description gives `event`, or 0.
#[inline(never)]
fn rate_of(description: &[u8], event: EventId) -> u64 {
    let mut notes = Segment::whole(description, 0);
    while let Some(note) = notes.take() {
        let mut fields = Unpacker(fields(note).unwrap_or_default());
        if note.flags() == EventInfo::TAG && fields.number() == Some(event.0.into()) {
            return fields.number().unwrap_or_default();
        }
    }
    0
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, DecodeError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        match self.take_plain_sample() {
            Some(sample) => Some(Ok(Record::new(self.rest.cpu, self.time, sample))),
            None => self.next_record(),
        }
    }
}

impl<'a> Records<'a> {
    #[inline(never)]
    fn next_record(&mut self) -> Option<Result<Record<'a>, DecodeError>> {
        let data = loop {
            break match self.next_entry(Kinds::ALL)? {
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
                        let size = crate::ring::note_words(fields.len()) * 4;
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
