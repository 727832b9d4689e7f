//! Reads the buffers of all CPUs as one trace.

use core::fmt;
use core::panic::RefUnwindSafe;

use super::decode::{Packed, Records};
use super::raw::Segment;
use super::view::Buffer;
use crate::format::error::DecodeError;
use crate::format::record::{Data, EventInfo, Properties, Record, Sample};

/// A live catalog, whose entries cannot be borrowed as one run of bytes.
pub(crate) trait Names: Sync + RefUnwindSafe {
    /// Passes on the names with a higher serial number, in order, for as long as `each` asks.
    fn for_each_after<'a>(&'a self, serial: u32, each: &mut dyn FnMut(Name<'a>) -> bool);
}

pub(crate) struct Name<'a> {
    pub serial: u32,
    pub time: u64,
    pub note: Packed<'a>,
}

impl fmt::Debug for dyn Names + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Names")
    }
}

/// A [`Reader`]'s place in one buffer.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    records: Records<'a>,
    /// Read ahead, to merge by time.
    next: Option<Result<Record<'a>, DecodeError>>,
}

impl<'a> From<Buffer<'a>> for Cursor<'a> {
    fn from(buffer: Buffer<'a>) -> Self {
        Self { records: buffer.records(), next: None }
    }
}

/// The records of a whole trace, CPU by CPU or merged by time. It borrows the buffers and needs
/// no heap.
///
/// `C` is any list of [`Cursor`]s: an array, a `Vec` or a borrowed slice. A damaged buffer gives
/// an error, and reading goes on with the rest.
#[derive(Clone, Debug)]
pub struct Reader<'a, C> {
    names: Option<&'a dyn Names>,
    last_name: u32,
    cursors: C,
    by_time: bool,
    /// Buffers before this one are used up.
    first: usize,
    time: u64,
}

impl<'a, C: AsRef<[Cursor<'a>]> + AsMut<[Cursor<'a>]>> Reader<'a, C> {
    /// Reads each of the buffers whole, in order.
    pub fn new(cursors: C) -> Self {
        Self::with_names(None, cursors)
    }

    pub(crate) fn with_names(names: Option<&'a dyn Names>, cursors: C) -> Self {
        Self { names, last_name: 0, cursors, by_time: false, first: 0, time: 0 }
    }

    /// Merges the buffers, so that the record with the earliest time comes next.
    #[must_use]
    pub fn by_time(self) -> Self {
        Self { by_time: true, ..self }
    }

    fn buffers(&self) -> impl Iterator<Item = &Buffer<'a>> {
        self.cursors.as_ref().iter().map(|cursor| cursor.records.buffer())
    }

    /// The CPUs that have a buffer in the trace.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.buffers().filter_map(Buffer::cpu)
    }

    /// The time of the last record read, or 0 before the first.
    pub fn time(&self) -> u64 {
        self.time
    }

    /// The rate of the trace's clock. It is what the trace says, and may be 0.
    pub fn ticks_per_second(&self) -> u64 {
        self.buffers().map(Buffer::ticks_per_second).find(|rate| *rate != 0).unwrap_or(0)
    }

    fn description(&self, cpu: u32) -> impl Iterator<Item = Data<'a>> + use<'a, C> {
        let buffer = self.buffers().find(|buffer| buffer.cpu() == Some(cpu));
        let notes = Segment::whole(buffer.map_or(&[], |buffer| buffer.description), 0);
        Buffer::of_records(notes).records().flatten().map(|record| record.data)
    }

    /// What `cpu`'s source can do. Fuchsia's own buffers do not say.
    pub fn properties(&self, cpu: u32) -> Option<Properties> {
        self.description(cpu).find_map(|data| match data {
            Data::Properties(properties) => Some(properties),
            _ => None,
        })
    }

    /// The events that `cpu` collected, with their rates and flags.
    pub fn config(&self, cpu: u32) -> impl Iterator<Item = EventInfo<'a>> + use<'a, C> {
        self.description(cpu).filter_map(|data| match data {
            Data::EventInfo(event) => Some(event),
            _ => None,
        })
    }

    fn next_name(&mut self) -> Option<Record<'a>> {
        let mut found = None;
        self.names?.for_each_after(self.last_name, &mut |name| {
            self.last_name = name.serial;
            let mut record = Record::new(None, name.time, Sample::default());
            found = (name.note.unpack(&mut record.data) == Ok(true)).then_some(record);
            found.is_none()
        });
        self.names = self.names.filter(|_| found.is_some());
        found
    }

    fn earliest(&mut self) -> Option<Result<Record<'a>, DecodeError>> {
        let cursors = self.cursors.as_mut().iter_mut().filter_map(|cursor| {
            cursor.next = cursor.next.or_else(|| cursor.records.next());
            Some((cursor.next?.map_or(0, |record| record.time), cursor))
        });
        cursors.min_by_key(|(time, _)| *time)?.1.next.take()
    }

    fn in_order(&mut self) -> Option<Result<Record<'a>, DecodeError>> {
        loop {
            match self.cursors.as_mut().get_mut(self.first)?.records.next() {
                None => self.first += 1,
                record => return record,
            }
        }
    }
}

impl<'a, C: AsRef<[Cursor<'a>]> + AsMut<[Cursor<'a>]>> Iterator for Reader<'a, C> {
    type Item = Result<Record<'a>, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        let name = self.next_name().map(Ok);
        let record =
            name.or_else(|| if self.by_time { self.earliest() } else { self.in_order() })?;
        self.time = record.map_or(self.time, |record| record.time);
        Some(record)
    }
}
