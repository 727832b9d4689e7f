//! The writing end of a ring: finds room, and accounts for what finds none.
//!
//! The common case is one comparison with `limit`. Everything else (wrapping, waking the drain,
//! overwriting, recording a loss) is arranged by lowering the limit.

use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use super::memory::Ring;
use super::reservation::Reservation;
use super::word::Word;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::{Gap, Load, header, kind, load_pair, record_words, size, tail};
use crate::format::record::BufferMode;

/// The group that says what has changed since the last: a TIME, an EPOCH and a LOSS record.
const PREFACE_WORDS: usize = size::ONE_VALUE + size::EPOCH + size::LOSS;

#[repr(C)]
pub(crate) struct Writer {
    head: usize,
    limit: usize,
    capacity: usize,
    /// Words that are kept for the final counts.
    held_back: usize,
    /// In stream mode, the drain is woken each time that this many words have been written.
    wake_step: usize,
    /// The running task plus one, so that all zeros mean none.
    task: u64,
    mode: BufferMode,
    wake: bool,
}

impl Writer {
    pub const ZERO: Self = Self {
        head: 0,
        limit: 0,
        capacity: 0,
        held_back: 0,
        wake_step: 0,
        task: 0,
        mode: BufferMode::Linear,
        wake: false,
    };

    /// The fewest words that can take groups of `largest` words, and final ones of `last`.
    pub fn minimum_capacity(mode: BufferMode, largest: usize, last: usize) -> usize {
        let room = match mode {
            BufferMode::Linear => largest + PREFACE_WORDS + last,
            // An empty ring must fit a group on one side of the head or the other.
            _ => 2 * (largest.max(last) + PREFACE_WORDS),
        };
        header::WORDS + room
    }

    /// Empties a locked ring, and gives it `capacity` words. The caller unlocks it.
    pub fn reset(&mut self, ring: Ring<'_>, mode: BufferMode, capacity: usize, wake_step: usize) {
        *self =
            Self { head: header::WORDS, capacity, wake_step, mode, task: self.task, ..Self::ZERO };
        ring.descriptor.capacity.set(capacity as u32);
        ring.descriptor.due.set(0);
        ring.descriptor.described.set(0);
        ring.descriptor.lost.store(Gap::NONE);
        ring.set_header(header::FLAGS, 0);
        ring.publish_head(self.head);
        let epoch = ring.descriptor.epoch.load();
        ring.descriptor.recorded_epoch.set(epoch);
        let empty = Gap { task: self.task(), epoch, ..Gap::NONE };
        ring.move_tail(ring.descriptor.tail.load(), self.head, empty);
    }

    pub fn task(&self) -> u64 {
        self.task.wrapping_sub(1)
    }

    pub fn set_task(&mut self, task: u64) {
        self.task = task.wrapping_add(1);
    }

    /// Keeps room for a last group of `words` in a linear buffer, and for its preface.
    pub fn hold_back(&mut self, ring: Ring<'_>, words: usize) {
        let held = self.mode == BufferMode::Linear && words != 0;
        self.held_back = if held { words.saturating_add(PREFACE_WORDS) } else { 0 };
        self.close(ring);
    }

    /// Makes the next reservation look for room afresh.
    fn close(&mut self, ring: Ring<'_>) {
        self.limit = 0;
        ring.descriptor.fast_limit.set(0);
    }

    /// Lets the fast path write up to `words`, as far as there is room.
    pub fn open_fast_path(&self, ring: Ring<'_>, words: usize) {
        ring.descriptor.fast_limit.set(self.limit.min(self.head.saturating_add(words)) as u32);
        // That path does not look at the epoch, so whoever raises it closes the path.
        fence(Ordering::SeqCst);
        if new_epoch(ring).is_some() {
            ring.descriptor.fast_limit.set(0);
        }
    }

    /// Room for `words` if the fast path is open that far.
    #[inline(always)]
    pub fn reserve_fast<'a>(&self, ring: Ring<'a>, words: usize) -> Option<Reservation<'a>> {
        // A position fits in 32 bits, and saying so spares a check for overflow.
        let start = self.head as u32 as usize;
        let end = start.wrapping_add(words);
        let room = ring.words().get(start..end)?;
        (end <= ring.descriptor.fast_limit.load() as usize).then_some(Reservation::new(room))
    }

    /// Finds room for a group of up to `words`. If there is none, the reservation is empty, and
    /// the group will not fit.
    #[inline(always)]
    pub fn reserve<'a>(&mut self, ring: Ring<'a>, words: usize, time: u64) -> Reservation<'a> {
        Reservation::new(self.find_room(ring, words, time).unwrap_or_default())
    }

    /// Like [`reserve`](Self::reserve), with the common case in the caller's own code.
    #[inline(always)]
    pub fn reserve_inline<'a>(
        &mut self,
        ring: Ring<'a>,
        words: usize,
        time: u64,
    ) -> Reservation<'a> {
        match self.has_room(ring, words) {
            true => Reservation::new(self.at_head(ring, words).unwrap_or_default()),
            false => self.reserve(ring, words, time),
        }
    }

    #[inline(always)]
    fn has_room(&self, ring: Ring<'_>, words: usize) -> bool {
        self.head.saturating_add(words) <= self.limit && new_epoch(ring).is_none()
    }

    #[inline(never)]
    fn find_room<'a>(&mut self, ring: Ring<'a>, words: usize, time: u64) -> Option<&'a [Word]> {
        if !self.has_room(ring, words) {
            self.make_room(ring, words, time)?;
        }
        self.at_head(ring, words)
    }

    #[inline]
    fn at_head<'a>(&self, ring: Ring<'a>, words: usize) -> Option<&'a [Word]> {
        ring.words().get(self.head..)?.get(..words)
    }

    /// Publishes the group that was written to the last reservation, and says whether it fitted.
    #[inline(always)]
    #[must_use]
    pub fn commit(&mut self, ring: Ring<'_>, group: &Reservation<'_>) -> bool {
        let Some(words) = group.written() else { return false };
        self.head = self.head.wrapping_add(words);
        ring.publish_head(self.head);
        true
    }

    /// Counts records that were not written.
    #[cold]
    #[inline(never)]
    pub fn lose(&mut self, ring: Ring<'_>, samples: u64, others: u64) {
        let mut lost = ring.descriptor.lost.load();
        if !lost.is_loss() {
            self.request_drain(ring);
        }
        lost.add(samples, others);
        ring.descriptor.lost.store(lost);
        ring.set_header(header::FLAGS, header::FLAG_FULL);
        self.close(ring);
    }

    #[inline]
    pub fn streams(&self) -> bool {
        self.mode == BufferMode::Stream
    }

    pub fn request_drain(&mut self, ring: Ring<'_>) {
        if self.streams() {
            ring.descriptor.due.publish(1);
            self.wake = true;
        }
    }

    #[inline]
    pub fn take_wake(&mut self) -> bool {
        core::mem::take(&mut self.wake)
    }

    /// Raises the limit to `words` past the head, which may wrap. A new epoch and any loss are
    /// recorded first.
    fn make_room(&mut self, ring: Ring<'_>, words: usize, time: u64) -> Option<()> {
        ring.descriptor.fast_limit.set(0);
        let has_preface = ring.descriptor.lost.load().is_loss() || new_epoch(ring).is_some();
        let needed = words.saturating_add(if has_preface { PREFACE_WORDS } else { 0 });
        let is_at_limit = self.head.saturating_add(needed) > self.limit;
        if self.mode == BufferMode::Flight {
            self.overwrite(ring, needed);
        }
        let tail = (ring.descriptor.tail.acquire() & tail::POSITION) as usize;
        let Range { start, mut end } = self.room(tail, needed)?;
        if start != self.head {
            ring.descriptor.wrap.set(self.head as u32);
            self.head = start;
        }
        if self.streams() && is_at_limit {
            end = end.min(self.head.saturating_add(needed.max(self.wake_step)));
            if self.limit != 0 {
                self.request_drain(ring);
            }
        } else if self.streams() {
            end = self.limit;
        }
        self.limit = end;
        if has_preface {
            let mut out = Reservation::new(self.at_head(ring, PREFACE_WORDS)?);
            out.time(time);
            if let Some(epoch) = new_epoch(ring) {
                out.epoch(epoch);
                ring.descriptor.recorded_epoch.set(epoch);
            }
            // A task switch may be among the lost.
            let lost = Gap { task: self.task(), ..ring.descriptor.lost.load() };
            if lost.is_loss() {
                out.loss(lost);
                ring.descriptor.lost.store(Gap::NONE);
            }
            self.commit(ring, &out).then_some(())?;
        }
        Some(())
    }

    /// The first run of at least `needed` free words. The head stays short of the tail, because
    /// equal positions mean an empty ring.
    fn room(&self, tail: usize, needed: usize) -> Option<Range<usize>> {
        let fitting = |room: Range<usize>| (room.len() >= needed).then_some(room);
        let (wraps, before_tail) = (self.mode != BufferMode::Linear, tail.saturating_sub(1));
        if wraps && self.head < tail {
            return fitting(self.head..before_tail);
        }
        fitting(self.head..self.capacity.saturating_sub(self.held_back))
            .or(fitting(header::WORDS..before_tail).filter(|_| wraps))
    }

    /// Gives up the oldest groups until `needed` words fit, unless a reader has them.
    fn overwrite(&self, ring: Ring<'_>, needed: usize) {
        let word = ring.descriptor.tail.acquire();
        let first_tail = (word & tail::POSITION) as usize;
        let (mut tail, mut gap) = (first_tail, ring.descriptor.before(word));
        while word < tail::READER && tail != self.head && self.room(tail, needed).is_none() {
            tail = self.skip_group(ring, tail, &mut gap);
        }
        if tail != first_tail {
            ring.move_tail(word, tail, gap);
        }
    }

    /// Adds the group at `start` to `gap`, and returns where the next one starts.
    fn skip_group(&self, ring: Ring<'_>, start: usize, gap: &mut Gap) -> usize {
        let wrapped = self.head < start;
        let end = if wrapped { ring.descriptor.wrap.load() as usize } else { self.head };
        let mut at = start.saturating_add(size::ONE_VALUE);
        while let Some([first, rest @ ..]) = ring.words().get(at..end) {
            let field = |index: usize| rest.as_chunks().0.get(index).map_or(0, load_pair);
            match first.load() as u8 {
                kind::TIME => return at,
                kind::PC | kind::TICK => gap.add(1, 0),
                kind::NOTE | kind::SPAN_BEGIN | kind::SPAN_END => gap.add(0, 1),
                kind::EPOCH => gap.epoch = rest.first().map_or(0, Word::load),
                kind::SWITCH => {
                    gap.add(0, 1);
                    gap.task = field(0);
                }
                kind::LOSS => {
                    let [samples, others, task] = [field(0), field(1), field(2)];
                    gap.add(samples, others);
                    gap.task = task;
                }
                _ => {}
            }
            let words = record_words(first.load(), || rest.first().map_or(0, Word::load));
            at = at.saturating_add(words.unwrap_or(1));
        }
        if wrapped { header::WORDS } else { end }
    }
}

/// The epoch, if it has changed since the last record.
#[inline]
fn new_epoch(ring: Ring<'_>) -> Option<u32> {
    Some(ring.descriptor.epoch.load())
        .filter(|epoch| *epoch != ring.descriptor.recorded_epoch.load())
}
