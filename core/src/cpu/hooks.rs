//! Records that the kernel asks for: task switches and notes.

use super::session::Session;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::{NO_TASK, size};
use crate::format::pack::Packer;
use crate::format::record::Note;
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

    pub fn switch_task(&mut self, pmu: &P, ring: Ring<'_>, task: u64) {
        if self.running {
            let time = pmu.now();
            // With no room the counts are dropped, because the next task must not get them.
            let room = self.writer.reserve(ring, self.switch_words(), time);
            let mut out = room.unwrap_or(Reservation::new(&[]));
            out.time(time);
            self.end_turn(pmu, &mut out);
            out.switch(task);
            self.writer.commit(ring, &out);
            pmu.forget_branches(&mut self.hardware);
        }
        self.writer.set_task(task);
    }

    pub(super) fn knows_task(&self) -> bool {
        self.writer.task() != NO_TASK
    }

    /// Writes what the running task has counted.
    pub(super) fn end_turn(&mut self, pmu: &P, out: &mut Reservation<'_>) {
        for slot in self.slots.iter_mut() {
            let total = slot.current(pmu, &self.hardware);
            out.task_count(slot.id, total.wrapping_sub(slot.at_switch));
            slot.at_switch = total;
        }
    }

    /// Writes a packed note, and says whether there was room.
    #[inline(never)]
    pub fn write_note(&mut self, ring: Ring<'_>, time: u64, tag: u8, fields: &[u8]) -> bool {
        let words = size::note(fields.len()).saturating_add(size::ONE_VALUE);
        let Some(mut out) = self.writer.reserve(ring, words, time) else {
            self.writer.lose(ring, 0, 1);
            return false;
        };
        out.time(time);
        out.note(tag, fields);
        self.writer.commit(ring, &out);
        true
    }

    /// Writes a note whose one field is a number.
    pub(super) fn write_number<N: Note>(&mut self, ring: Ring<'_>, time: u64, note: &N) {
        let mut scratch = [0; 10];
        let fields = Packer::pack(&mut scratch, |out| note.pack(out));
        self.write_note(ring, time, N::TAG, fields.unwrap_or_default());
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
