//! The writing end of a ring: finds room, and accounts for what finds none.
//!
//! The common case is one comparison with `limit`. Everything else (wrapping, waking the drain,
//! overwriting, recording a loss) is arranged by lowering the limit.

use super::{Out, Ring, Word};
use crate::format::buffer::layout::{
    Gap, Load, extension_word, fuchsia_word, header, kind, load_pair, record_words, size, tail,
};
use crate::format::record::BufferMode;
use crate::linked;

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
        let room = match linked::is_ring(mode) {
            // An empty ring must fit a group on one side of the head or the other.
            true => 2 * (largest.max(last) + LOSS_WORDS),
            false => largest + last,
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
        self.held_back = if linked::is_ring(self.mode) { 0 } else { words };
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

    /// Finds room for a group of up to `words`, which the caller then writes at [`out`](Self::out)
    /// and commits.
    #[inline(always)]
    pub fn reserve(&mut self, ring: Ring<'_>, words: usize, time: u64) -> bool {
        if self.head + words <= self.limit {
            return true;
        }
        // One after the other, so that they do not add up on the stack.
        if linked::is_flight(self.mode) {
            self.overwrite(ring, words);
        }
        self.make_room(ring, words, time)
    }

    #[inline(always)]
    pub fn out<'a>(&self, ring: Ring<'a>) -> Out<'a> {
        Out { words: ring.words(), at: self.head }
    }

    /// Publishes the records up to `head`.
    #[inline(always)]
    pub fn commit(&mut self, ring: Ring<'_>, head: usize) {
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

    pub fn streams(&self) -> bool {
        linked::is_stream(self.mode)
    }

    pub fn request_drain(&mut self, ring: Ring<'_>) {
        if self.streams() {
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
        let needed = with_loss(ring, words);
        let tail = (ring.descriptor.tail.acquire() & tail::POSITION) as usize;
        let Some((start, mut end)) = self.room(tail, needed) else { return false };
        if start != self.head {
            ring.descriptor.wrap.set(self.head as u32);
            self.head = start;
        }
        if self.streams() {
            end = end.min(self.head + needed.max(self.wake_step));
            if self.limit != 0 {
                self.request_drain(ring);
            }
        }
        self.limit = end;
        if needed != words {
            self.record_loss(ring, time);
        }
        true
    }

    #[inline(always)]
    fn record_loss(&mut self, ring: Ring<'_>, time: u64) {
        let (mut out, lost) = (self.out(ring), &ring.descriptor.lost);
        let [samples, samples_high] = lost.samples.each_ref().map(Word::load);
        let [others, others_high] = lost.others.each_ref().map(Word::load);
        // A task switch may be among the lost.
        let (task, loss) = (self.task(), extension_word(kind::LOSS, 0, size::LOSS));
        out.put([fuchsia_word(kind::TIME, 0), time as u32, (time >> 32) as u32, loss]);
        out.put([samples, samples_high, others, others_high, task as u32, (task >> 32) as u32]);
        lost.store(Gap::NONE);
        self.commit(ring, out.at);
    }

    /// Where `needed` free words start, and where the free words end. The head stays short of the
    /// tail, because equal positions mean an empty ring.
    #[inline(always)]
    fn room(&self, tail: usize, needed: usize) -> Option<(usize, usize)> {
        let (wraps, end) = (linked::is_ring(self.mode), self.capacity - self.held_back);
        if wraps && self.head < tail {
            (self.head + needed < tail).then_some((self.head, tail - 1))
        } else if self.head + needed <= end {
            Some((self.head, end))
        } else {
            (wraps && header::WORDS + needed < tail).then_some((header::WORDS, tail - 1))
        }
    }

    /// Gives up the oldest groups until `words` fit, unless a reader has them.
    #[inline(never)]
    fn overwrite(&self, ring: Ring<'_>, words: usize) {
        let (needed, word) = (with_loss(ring, words), ring.descriptor.tail.acquire());
        let first_tail = (word & tail::POSITION) as usize;
        let (mut tail, mut gap) = (first_tail, ring.descriptor.before(word));
        while word < tail::READER && tail != self.head && self.room(tail, needed).is_none() {
            tail = self.skip_group(ring, tail, &mut gap);
        }
        if tail != first_tail {
            ring.move_tail(word, tail, gap);
        }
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

/// `words`, and those that a loss before them takes to record.
#[inline(always)]
fn with_loss(ring: Ring<'_>, words: usize) -> usize {
    words + if ring.descriptor.lost.load().is_loss() { LOSS_WORDS } else { 0 }
}
