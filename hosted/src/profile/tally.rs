//! The unit that everything is added up in.

use std::ops::AddAssign;

use perfmon_core::record::Sample;

/// Some samples, and the events that they stand for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    pub weight: u64,
}

impl Tally {
    pub fn of(sample: &Sample<'_>) -> Self {
        Self { samples: 1, weight: sample.weight }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        (self.samples, self.weight) =
            (self.samples + other.samples, self.weight.saturating_add(other.weight));
    }
}
