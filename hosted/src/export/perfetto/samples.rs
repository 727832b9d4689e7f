//! One event's samples.
//!
//! Perfetto takes all samples of a sequence of packets to be of one event, so each event has its
//! own. Sequences share no stacks or names.

use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;

use super::proto::{
    self, Callstack, Defaults, Frame, Interned, Mapping, Packet, SampleDefaults, Text, Timebase,
};
use crate::symbols::Symbolizer;

#[derive(Default)]
pub struct Sequence {
    stacks: IndexSet<Vec<usize>>,
    functions: HashSet<usize>,
    modules: HashSet<usize>,
    /// What the samples on each CPU weigh so far.
    counts: HashMap<Option<u32>, u64>,
}

impl Sequence {
    /// The first packet. Without it, Perfetto calls the event `cpu-clock`.
    pub fn opening(event: &str) -> Packet {
        let samples = SampleDefaults { timebase: Timebase { name: event.into() } };
        let defaults = Some(Defaults { samples });
        Packet { defaults, flags: proto::STATE_CLEARED, ..Packet::default() }
    }

    /// Adds a sample's weight, and gives the CPU's total.
    pub fn count(&mut self, cpu: Option<u32>, weight: u64) -> u64 {
        let count = self.counts.entry(cpu).or_default();
        *count = count.saturating_add(weight);
        *count
    }

    /// The id of the stack of `path`, whose functions are innermost first. A new stack comes with
    /// the functions and modules that no earlier one had.
    pub fn intern(&mut self, path: &[usize], symbolizer: &Symbolizer) -> (u64, Option<Interned>) {
        let id_of = |index: usize| index as u64 + 1;
        if let Some(known) = self.stacks.get_index_of(path) {
            return (id_of(known), None);
        }
        let mut interned = Interned::default();
        for &index in path.iter().filter(|index| self.functions.insert(**index)) {
            let function = &symbolizer.functions[index];
            let (id, mapping) = (id_of(index), id_of(function.module));
            interned.function_names.push(Text { id, text: function.name.clone() });
            interned.frames.push(Frame { id, name: id, mapping });
            if self.modules.insert(function.module) {
                let text = symbolizer.modules[function.module].trim_start_matches('/').into();
                interned.paths.push(Text { id: mapping, text });
                interned.mappings.push(Mapping { id: mapping, path: mapping });
            }
        }
        let id = id_of(self.stacks.insert_full(path.into()).0);
        let frames = path.iter().rev().copied().map(id_of).collect();
        interned.stacks.push(Callstack { id, frames });
        (id, Some(interned))
    }
}
