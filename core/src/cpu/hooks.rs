//! Records that the kernel asks for: task switches, notes and ticks.

use super::{Session, used};
use crate::format::buffer::layout::{NO_TASK, extension_word, kind, size};
use crate::linked;
use crate::ring::{Out, Ring, note_words};
use crate::source::driver::Pmu;

/// The most bytes of fields in a note that a kernel writes.
pub(crate) const MAX_NOTE_BYTES: usize = 256;

impl<P: Pmu> Session<P> {
    /// The most words that a task switch takes.
    pub(super) fn switch_words(&self) -> usize {
        2 * size::ONE_VALUE + self.len * size::TASK_COUNT
    }

    pub fn switch_task(&mut self, pmu: &P, ring: Ring<'_>, task: u64) {
        if self.running {
            let time = pmu.now();
            let room = self.writer.reserve(ring, self.switch_words(), time);
            // With no room the counts are dropped, because the next task must not get them.
            let mut out = if room { self.writer.out(ring) } else { Out { words: &[], at: 0 } };
            out.time(time);
            self.end_turn(pmu, &mut out);
            out.extension(kind::SWITCH, 0, task);
            if room {
                self.writer.commit(ring, out.at)
            } else {
                self.writer.lose(ring, 0, 1)
            }
            pmu.forget_branches(&mut self.hardware);
        }
        self.writer.set_task(task);
    }

    pub(super) fn knows_task(&self) -> bool {
        linked::TASKS.is_used() && self.writer.task() != NO_TASK
    }

    /// Writes what the running task has counted.
    pub(super) fn end_turn(&mut self, pmu: &P, out: &mut Out<'_>) {
        for slot in used(&mut self.slots, self.len) {
            let total = slot.current(pmu, &self.hardware);
            let count = total.wrapping_sub(core::mem::replace(&mut slot.at_switch, total));
            out.put([extension_word(kind::TASK_COUNT, 0, size::TASK_COUNT)]);
            out.record(slot.id.0.into(), count);
        }
    }

    /// Finds room for a note with `len` bytes of fields, or counts it as lost.
    #[inline(always)]
    fn reserve_note(&mut self, ring: Ring<'_>, time: u64, len: usize) -> bool {
        let room = self.writer.reserve(ring, size::ONE_VALUE + note_words(len), time);
        if !room {
            self.writer.lose(ring, 0, 1);
        }
        room
    }

    /// Writes a packed note, and says whether there was room.
    pub fn write_note(&mut self, ring: Ring<'_>, time: u64, tag: u8, fields: &[u8]) -> bool {
        let room = self.reserve_note(ring, time, fields.len());
        if room {
            let mut out = self.writer.out(ring);
            out.time(time);
            out.note(tag, fields);
            self.writer.commit(ring, out.at);
        }
        room
    }

    /// Writes a note whose one field is a `number` below 2²⁸.
    #[inline(always)]
    pub(super) fn write_number(&mut self, ring: Ring<'_>, time: u64, tag: u8, number: u32) {
        if self.reserve_note(ring, time, size_of::<u32>()) {
            let mut out = self.writer.out(ring);
            out.time(time);
            out.number_note(tag, number);
            self.writer.commit(ring, out.at);
        }
    }

    pub fn lose_others(&mut self, ring: Ring<'_>, others: u32) {
        if others != 0 {
            self.writer.lose(ring, 0, others.into());
        }
    }

    /// Asks for the drain if records have waited for the commit deadline.
    pub fn check_deadline(&mut self, pmu: &P, ring: Ring<'_>) {
        if !self.running || !self.writer.streams() {
            return;
        }
        let now = pmu.now();
        if now >= self.commit_at && !self.writer.is_empty(ring) {
            self.commit_at = now.saturating_add(self.commit_ticks);
            self.writer.request_drain(ring);
        }
    }
}
