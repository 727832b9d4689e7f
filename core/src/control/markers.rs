//! Moments and readings that a kernel puts into the trace.

use super::engine::Engine;
use super::text::{clip, packed};
use crate::format::buffer::decode::Packed;
use crate::format::record::{Gauge, Marker, Note};

impl dyn Engine + '_ {
    pub fn marker(&self, cpu: usize, text: &str) {
        self.record(cpu, &Marker::new(clip(text)));
    }

    pub fn gauge(&self, cpu: usize, name: &str, value: i64) {
        self.record(cpu, &Gauge::new(clip(name), value));
    }

    fn record(&self, cpu: usize, note: &impl Note) {
        packed(note, |tag, fields| {
            if !self.write_note(cpu, &Packed { tag, fields, lifetime: None }) {
                self.count_loss(cpu);
            }
        });
    }
}
