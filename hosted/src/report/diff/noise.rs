//! Tells a change from the noise of sampling.

use std::ops::AddAssign;

use crate::profile::Tally;
use crate::text::percent;

/// The chance that noise alone passes for a change anywhere in a comparison is well under this.
const FALSE_ALARMS: f64 = 0.05;

/// What some samples weigh.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub weight: u64,
    /// The sum of their weights' squares, which is the variance of samples that come at random.
    squares: f64,
}

impl From<Tally> for Cost {
    fn from(Tally { samples, weight }: Tally) -> Self {
        Self { weight, squares: (weight as f64).powi(2) / samples.max(1) as f64 }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.squares += other.squares;
    }
}

/// How one trace was sampled.
#[derive(Clone, Copy, Default)]
pub struct Sampling {
    pub all: Cost,
    /// With a fixed period the whole is exact, and only its division is left to chance.
    pub is_periodic: bool,
    /// Nothing at all is left to chance.
    pub is_exact: bool,
    pub cpus: usize,
}

impl Sampling {
    fn variance(&self, part: Cost) -> f64 {
        if self.is_exact {
            return 0.0;
        }
        let all = self.all.weight.max(1) as f64;
        let share = if self.is_periodic { part.weight as f64 / all } else { 0.0 };
        // Each CPU ends in the middle of a period.
        let rounding = self.cpus.max(1) as f64 * (self.all.squares / all).powi(2);
        part.squares * (1.0 - share).powi(2)
            + (self.all.squares - part.squares) * share.powi(2)
            + rounding
    }
}

#[derive(Clone, Copy)]
pub struct Change {
    pub before: u64,
    pub after: u64,
    /// The growth, as a percentage of the whole before.
    pub of_whole: f64,
    pub is_beyond_noise: bool,
    pub is_exact: bool,
}

pub struct Noise {
    sides: [Sampling; 2],
    /// How many standard deviations a change has to be.
    deviations: f64,
}

impl Noise {
    /// Among many `figures`, some are far off by chance, so the bar rises with their number.
    pub fn new(sides: [Sampling; 2], figures: usize) -> Self {
        Self { sides, deviations: (2.0 * (figures as f64 / FALSE_ALARMS).ln()).sqrt() }
    }

    pub fn judge(&self, [old, new]: [Cost; 2]) -> Change {
        let deviation = (self.sides[0].variance(old) + self.sides[1].variance(new)).sqrt();
        let whole = self.sides[0].all.weight;
        Change {
            before: old.weight,
            after: new.weight,
            of_whole: percent(new.weight, whole) - percent(old.weight, whole),
            is_beyond_noise: old.weight.abs_diff(new.weight) as f64 > self.deviations * deviation,
            is_exact: self.sides.iter().all(|side| side.is_exact),
        }
    }
}
