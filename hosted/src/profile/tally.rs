//! The unit that everything is added up in.

use std::ops::AddAssign;

use perfmon_core::record::Sample;

use crate::trace::description::Description;

/// Some samples, and the events that they stand for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    pub weight: u64,
}

impl Tally {
    /// In a counted trace, each event is a sample.
    #[inline]
    pub fn of(sample: &Sample<'_>, description: &Description) -> Self {
        Self {
            samples: if description.source.is_exact { sample.weight } else { 1 },
            weight: sample.weight,
        }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        (self.samples, self.weight) =
            (self.samples + other.samples, self.weight.saturating_add(other.weight));
    }
}
