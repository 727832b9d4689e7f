//! Records that the kernel asks for: task switches, notes and ticks.

use super::{Session, used};
use crate::buffer::layout::{NO_TASK, extension_word, kind, size};
use crate::driver::Pmu;
use crate::pack::Packer;
use crate::record::Note;
use crate::store::{Out, Ring, note_words};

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
            let mut out = self.writer.reserve(ring, self.switch_words(), time);
            out.iter_mut().for_each(|out| out.time(time));
            self.end_turn(pmu, out.as_mut());
            match out {
                Some(mut out) => {
                    out.extension(kind::SWITCH, 0, task);
                    self.writer.commit(ring, out);
                }
                None => self.writer.lose(ring, 0, 1),
            }
            pmu.forget_branches(&mut self.hardware);
        }
        self.writer.set_task(task);
    }

    pub(super) fn knows_task(&self) -> bool {
        self.writer.task() != NO_TASK
    }

    /// Writes what the running task has counted. With no room the counts are dropped, because the
    /// next task must not get them.
    pub(super) fn end_turn(&mut self, pmu: &P, mut out: Option<&mut Out<'_>>) {
        for slot in used(&mut self.slots, self.len) {
            let total = slot.current(pmu, &self.hardware);
            let count = total.wrapping_sub(core::mem::replace(&mut slot.at_switch, total));
            if let Some(out) = &mut out {
                out.put([extension_word(kind::TASK_COUNT, 0, size::TASK_COUNT)]);
                out.record(slot.id.0.into(), count);
            }
        }
    }

    /// Writes a packed note, or counts it as lost.
    #[inline(always)]
    pub fn write_note(&mut self, ring: Ring<'_>, time: u64, tag: u8, fields: &[u8]) -> bool {
        let words = size::ONE_VALUE + note_words(fields.len());
        let Some(mut out) = self.writer.reserve(ring, words, time) else {
            self.writer.lose(ring, 0, 1);
            return false;
        };
        out.time(time);
        out.note(tag, fields);
        self.writer.commit(ring, out);
        true
    }

    /// Writes a note of one number.
    #[inline(always)]
    pub(super) fn write_small_note<N: Note>(&mut self, ring: Ring<'_>, time: u64, note: &N) {
        let mut bytes = [0; 10];
        let mut fields = Packer::new(&mut bytes);
        note.pack(&mut fields);
        self.write_note(ring, time, N::TAG, fields.finish().unwrap_or_default());
    }

    pub fn lose_others(&mut self, ring: Ring<'_>, others: u32) {
        if self.running && others != 0 {
            self.writer.lose(ring, 0, others.into());
        }
    }

    /// Asks for the drain if records have waited for the commit deadline.
    pub fn check_deadline(&mut self, pmu: &P, ring: Ring<'_>) {
        if self.commit_ticks == 0 || !self.running {
            return;
        }
        let now = pmu.now();
        if now >= self.commit_at && !self.writer.is_empty(ring) {
            self.commit_at = now.saturating_add(self.commit_ticks);
            self.writer.request_drain(ring);
        }
    }
}
