//! The writing end of a ring: finds room, and accounts for what finds none.
//!
//! The common case is one comparison with `limit`. Everything else (wrapping, waking the drain,
//! overwriting, recording a loss) is arranged by lowering the limit.

use super::{Out, Ring, Word};
use crate::buffer::layout::{
    Gap, Load, extension_word, header, kind, load_pair, record_words, size, tail,
};
use crate::record::BufferMode;

/// A TIME and a LOSS record.
const LOSS_WORDS: usize = size::ONE_VALUE + size::LOSS;

#[repr(C)]
pub(crate) struct Writer {
    head: usize,
    /// Up to here, the interrupt's short path may write without asking. 0 closes that path.
    short_limit: usize,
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
        short_limit: 0,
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
            BufferMode::Linear => largest + last,
            // An empty ring must fit a group on one side of the head or the other.
            _ => 2 * (largest.max(last) + LOSS_WORDS + 1),
        };
        header::WORDS + room
    }

    /// Empties a locked ring, and gives it `capacity` words. The caller unlocks it.
    pub fn reset(&mut self, ring: Ring<'_>, mode: BufferMode, capacity: usize, wake_step: usize) {
        *self =
            Self { head: header::WORDS, capacity, wake_step, mode, task: self.task, ..Self::ZERO };
        ring.descriptor.capacity.set(capacity as u32);
        ring.descriptor.due.set(0);
        ring.descriptor.lost.store(Gap::NONE);
        ring.set_header(header::FLAGS, 0);
        ring.publish_head(self.head);
        let empty = Gap { task: self.task(), ..Gap::NONE };
        ring.move_tail(ring.descriptor.tail.load(), self.head, empty);
    }

    pub fn task(&self) -> u64 {
        self.task.wrapping_sub(1)
    }

    pub fn set_task(&mut self, task: u64) {
        self.task = task.wrapping_add(1);
    }

    /// Keeps `words` of a linear buffer free.
    pub fn hold_back(&mut self, words: usize) {
        self.held_back = if self.mode == BufferMode::Linear { words } else { 0 };
        (self.limit, self.short_limit) = (0, 0);
    }

    /// Lets the short path write up to `groups` groups of `words`, as far as there is room.
    pub fn open_short_path(&mut self, groups: usize, words: usize) {
        self.short_limit = self.limit.min(self.head + groups * words).saturating_sub(words);
    }

    /// Where the short path writes, as `N` words so that it needs no more bounds checks. Only as
    /// many as it was opened for are free.
    #[inline(always)]
    pub fn short_path<'a, const N: usize>(&self, ring: Ring<'a>) -> Option<(usize, &'a [Word; N])> {
        let open = self.head < self.short_limit && self.head < ring.words().len().saturating_sub(N);
        open.then(|| Some((self.head, ring.words().get(self.head..)?.first_chunk()?)))?
    }

    fn out<'a>(&self, ring: Ring<'a>) -> Out<'a> {
        Out { words: ring.words(), at: self.head }
    }

    /// Finds room for a group of up to `words`, which the caller then has to commit.
    #[inline]
    pub fn reserve<'a>(&mut self, ring: Ring<'a>, words: usize, time: u64) -> Option<Out<'a>> {
        (self.head + words <= self.limit || self.make_room(ring, words, time))
            .then(|| self.out(ring))
    }

    #[inline(always)]
    pub fn commit(&mut self, ring: Ring<'_>, out: Out<'_>) {
        self.commit_up_to(ring, out.at);
    }

    #[inline(always)]
    pub fn commit_up_to(&mut self, ring: Ring<'_>, head: usize) {
        self.head = head;
        ring.publish_head(head);
    }

    /// Counts records that were not written.
    #[inline(never)]
    pub fn lose(&mut self, ring: Ring<'_>, samples: u64, others: u64) {
        let lost = ring.descriptor.lost.load();
        if !lost.is_loss() {
            self.request_drain(ring);
        }
        let (samples, others) = (lost.samples + samples, lost.others + others);
        ring.descriptor.lost.store(Gap { samples, others, ..lost });
        ring.set_header(header::FLAGS, header::FLAG_FULL);
        (self.limit, self.short_limit) = (0, 0);
    }

    pub fn request_drain(&mut self, ring: Ring<'_>) {
        if self.mode == BufferMode::Stream {
            ring.descriptor.due.publish(1);
            self.wake = true;
        }
    }

    pub fn take_wake(&mut self) -> bool {
        core::mem::take(&mut self.wake)
    }

    pub fn is_empty(&self, ring: Ring<'_>) -> bool {
        (ring.descriptor.tail.load() & tail::POSITION) as usize == self.head
    }

    #[inline(never)]
    fn make_room(&mut self, ring: Ring<'_>, words: usize, time: u64) -> bool {
        self.short_limit = 0;
        let lost = ring.descriptor.lost.load();
        let needed = words + if lost.is_loss() { LOSS_WORDS } else { 0 };
        let Some(mut end) = self.find_room(ring, needed) else { return false };
        if self.mode == BufferMode::Stream {
            end = end.min(self.head + needed.max(self.wake_step));
            if self.limit != 0 {
                self.request_drain(ring);
            }
        }
        self.limit = end;
        if lost.is_loss() {
            let mut out = self.out(ring);
            out.time(time);
            out.record(extension_word(kind::LOSS, 0, size::LOSS), lost.samples);
            out.put_u64(lost.others);
            // A task switch may be among the lost.
            out.put_u64(self.task());
            ring.descriptor.lost.store(Gap::NONE);
            self.commit(ring, out);
        }
        true
    }

    /// Leaves the head at `needed` free words, and returns where the free words end.
    #[inline(always)]
    fn find_room(&mut self, ring: Ring<'_>, needed: usize) -> Option<usize> {
        let word = ring.descriptor.tail.acquire();
        let first_tail = (word & tail::POSITION) as usize;
        let (mut tail, mut gap) = (first_tail, ring.descriptor.before(word));
        // The head stays short of the tail, because equal positions mean an empty ring.
        let (start, end) = loop {
            if self.head < tail {
                if self.head + needed < tail {
                    break (self.head, tail - 1);
                }
            } else if self.head + needed + self.held_back <= self.capacity {
                break (self.head, self.capacity - self.held_back);
            } else if header::WORDS + needed < tail {
                break (header::WORDS, tail - 1);
            }
            if self.mode != BufferMode::Flight || word >= tail::READER || tail == self.head {
                return None;
            }
            tail = self.skip_group(ring, tail, &mut gap);
        };
        if tail != first_tail && !ring.move_tail(word, tail, gap) {
            return None;
        }
        if start != self.head {
            ring.descriptor.wrap.set(self.head as u32);
            self.head = start;
        }
        Some(end)
    }

    /// Adds the group at `at` to `gap`, and returns where the next one starts.
    #[inline(always)]
    fn skip_group(&self, ring: Ring<'_>, mut at: usize, gap: &mut Gap) -> usize {
        let wrapped = self.head < at;
        let end = if wrapped { ring.descriptor.wrap.load() as usize } else { self.head };
        let word = |at: usize| ring.words().get(at).map_or(0, Word::load);
        let value =
            |at: usize| ring.words().get(at..).and_then(<[_]>::first_chunk).map_or(0, load_pair);
        at += size::ONE_VALUE;
        while at < end {
            let first = word(at);
            match first as u8 {
                kind::TIME => return at,
                kind::PC | kind::TICK => gap.samples += 1,
                kind::NOTE => gap.others += 1,
                kind::SWITCH => (gap.others, gap.task) = (gap.others + 1, value(at + 1)),
                kind::LOSS => {
                    gap.samples += value(at + 1);
                    gap.others += value(at + 3);
                    gap.task = value(at + 5);
                }
                _ => {}
            }
            at += record_words(first, || word(at + 1)).unwrap_or(1);
        }
        if wrapped { header::WORDS } else { end }
    }
}
