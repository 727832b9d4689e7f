//! Records that the kernel asks for: task switches and notes.

use super::session::Session;
use crate::format::buffer::decode::Packed;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::{NO_TASK, size};
use crate::ring::memory::Ring;
use crate::ring::reservation::Reservation;
use crate::source::driver::Pmu;

/// The most bytes of fields in a note that a kernel writes.
pub(crate) const MAX_NOTE_BYTES: usize = 256;

impl<P: Pmu> Session<P> {
    /// The most words that a task switch takes.
    pub(super) fn switch_words(&self) -> usize {
        2 * size::ONE_VALUE + usize::from(self.slots.len) * size::TASK_COUNT
    }

    /// Ends the running task's turn, and begins one of `task`.
    #[inline(always)]
    pub fn switch_task(&mut self, pmu: &P, ring: Ring<'_>, task: u64) {
        self.write_turn(pmu, ring, Some(task));
        if self.running {
            pmu.forget_branches(&mut self.hardware);
        }
        self.writer.set_task(task);
    }

    /// Writes what the running task has counted, and which task is `next` if not the same.
    #[inline(never)]
    pub(super) fn write_turn(&mut self, pmu: &P, ring: Ring<'_>, next: Option<u64>) {
        if self.running {
            pmu.synchronize();
            let time = pmu.now();
            // With no room the counts are dropped, because the next task must not get them.
            let mut out = self.writer.reserve(ring, self.switch_words(), time);
            out.time(time);
            self.end_turn(pmu, &mut out);
            next.into_iter().for_each(|task| out.switch(task));
            if !self.writer.commit(ring, &out) {
                self.writer.lose(ring, 0, 1);
            }
        }
    }

    pub(super) fn knows_task(&self) -> bool {
        self.writer.task() != NO_TASK
    }

    /// Writes what the running task has counted.
    #[inline(never)]
    pub(super) fn end_turn(&mut self, pmu: &P, out: &mut Reservation<'_>) {
        for slot in self.slots.iter_mut() {
            let total = slot.current(pmu, &self.hardware);
            out.task_count(slot.id, total.wrapping_sub(slot.at_switch));
            slot.at_switch = total;
        }
    }

    /// Writes a note, and says whether there was room.
    #[inline(always)]
    pub fn write_note(&mut self, ring: Ring<'_>, time: u64, note: &Packed<'_>) -> bool {
        let words = size::note(note.fields.len()).saturating_add(size::ONE_VALUE + size::LIFETIME);
        let mut out = self.writer.reserve(ring, words, time);
        out.time(time);
        note.lifetime.into_iter().for_each(|lifetime| out.lifetime(lifetime));
        out.note(note.tag, note.fields);
        self.writer.commit(ring, &out)
    }

    /// Writes a note whose one field is a number, or counts it as lost.
    #[inline(never)]
    pub(super) fn write_number(&mut self, ring: Ring<'_>, time: u64, tag: u8, number: u32) {
        let mut out = self.writer.reserve(ring, size::ONE_VALUE + size::NUMBER_NOTE, time);
        out.time(time);
        out.number_note(tag, number);
        if !self.writer.commit(ring, &out) {
            self.writer.lose(ring, 0, 1);
        }
    }

    /// Asks for the drain if records have waited for the commit deadline.
    pub(super) fn check_deadline(&mut self, pmu: &P, ring: Ring<'_>) {
        if !self.running || !self.writer.streams() {
            return;
        }
        let now = pmu.now();
        if now >= self.commit_at && !ring.is_empty() {
            self.commit_at = now.saturating_add(self.commit_ticks);
            self.writer.request_drain(ring);
        }
    }
}
