//! Moments and readings that a kernel puts into the trace.

use super::engine::Engine;
use super::text::clip;
use crate::cpu::MAX_NOTE_BYTES;
use crate::format::buffer::decode::Packed;
use crate::format::pack::Packer;
use crate::format::record::{Gauge, Marker, Note, Wake};

impl dyn Engine + '_ {
    pub fn marker(&self, cpu: usize, text: &str) {
        self.record(cpu, &Marker::new(clip(text)));
    }

    pub fn gauge(&self, cpu: usize, name: &str, value: i64) {
        self.record(cpu, &Gauge::new(clip(name), value));
    }

    pub fn wake_task(&self, cpu: usize, task: u64) {
        if self.buffers().is_started(cpu) {
            self.record(cpu, &Wake::new(task));
        }
    }

    fn record<N: Note>(&self, cpu: usize, note: &N) {
        let scratch = &mut [0; MAX_NOTE_BYTES];
        let fields = Packer::pack(scratch, |out| note.pack(out)).unwrap_or_default();
        if !self.write_note(cpu, &Packed { tag: N::TAG, fields, lifetime: None }) {
            self.count_loss(cpu);
        }
    }
}
