//! A profile's stacks with their callers settled, and how many of them are not whole.

use perfmon_core::EventId;
use perfmon_core::record::CutCause;

use super::aggregate::Profile;
use super::stacks::Entry;
use crate::symbols::{Callers, Symbolizer};

impl Profile {
    /// Calls `each` with the index, entry and callers of each stack of `event`.
    pub fn for_each_settled(
        &self,
        symbolizer: &mut Symbolizer,
        event: Option<EventId>,
        mut each: impl FnMut(&mut Symbolizer, usize, &Entry, &Callers),
    ) {
        let mut callers = Callers::default();
        for (index, entry) in event.into_iter().flat_map(|event| self.entries(event)) {
            symbolizer.settle(entry.origin(), entry.key.pc, &self.stack_of(entry), &mut callers);
            each(symbolizer, index, entry, &callers);
        }
    }
}

/// Numbers of samples.
#[derive(Default)]
pub struct StackFaults {
    cut: hashbrown::HashMap<CutCause, u64>,
    /// With a gap.
    pub missing_callers: u64,
    /// Those of them that miss the innermost caller, and recorded nothing that could hold it.
    pub unrecorded_callers: u64,
}

impl StackFaults {
    pub fn add(&mut self, entry: &Entry, callers: &Callers) {
        let samples = entry.tally.samples;
        if let Some(cause) = callers.cut {
            *self.cut.entry(cause).or_default() += samples;
        }
        if callers.has_gap() {
            self.missing_callers += samples;
        }
        if callers.calls[0].misses_caller && !entry.has_link_or_top() {
            self.unrecorded_callers += samples;
        }
    }

    pub fn cut(&self) -> u64 {
        self.cut.values().sum()
    }

    pub fn cut_by(&self, cause: CutCause) -> u64 {
        self.cut.get(&cause).copied().unwrap_or(0)
    }
}
