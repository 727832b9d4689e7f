//! Judges a figure by how much it varies between the runs of each side, with Welch's t-test.
//! Where the highest values are left out, that is Yuen's form of it.

use std::f64::consts::FRAC_2_PI;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The chance that Student's t is further from 0 than `t`. The series is finite for whole degrees
/// of `freedom`.
fn tail(t: f64, freedom: usize) -> f64 {
    let angle = (t / (freedom as f64).sqrt()).atan();
    let ((sine, cosine), is_odd) = (angle.sin_cos(), freedom % 2 == 1);
    let (mut sum, mut term) = (0.0, if is_odd { cosine } else { 1.0 });
    for power in (freedom % 2..freedom - 1).step_by(2) {
        sum += term;
        term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
    }
    1.0 - if is_odd { FRAC_2_PI * (angle + sine * sum) } else { sine * sum }
}

/// How well the difference of two sides' means is known.
pub struct Spread {
    error: f64,
    freedom: usize,
}

impl Spread {
    /// At least one side has several runs. A side with one is taken to vary as the other does.
    /// `kept` tells how many of so many values count, from the lowest up.
    pub fn of(sides: [&[f64]; 2], kept: impl Fn(usize) -> usize) -> Self {
        // The variance of a side's mean, and its degrees of freedom.
        let of_mean = |runs: &[f64]| {
            let (mut runs, kept) = (runs.to_vec(), kept(runs.len()));
            runs.sort_by(f64::total_cmp);
            let highest = runs[kept - 1];
            runs[kept..].fill(highest);
            let mean = mean(&runs);
            let squares: f64 = runs.iter().map(|run| (run - mean).powi(2)).sum();
            (squares / (kept * (kept - 1)) as f64, (kept - 1) as f64)
        };
        if let [[_], runs] | [runs, [_]] = sides {
            let (variance, freedom) = of_mean(runs);
            return Self { error: (variance * (freedom + 2.0)).sqrt(), freedom: freedom as usize };
        }
        let [(old, old_freedom), (new, new_freedom)] = sides.map(of_mean);
        let freedom = (old + new).powi(2) / (old * old / old_freedom + new * new / new_freedom);
        Self { error: (old + new).sqrt(), freedom: (freedom.round() as usize).max(1) }
    }

    /// Whether equal sides would differ by `difference` with no more than this `chance`.
    pub fn is_passed_by(&self, difference: f64, chance: f64) -> bool {
        difference > 0.0
            && (self.error == 0.0 || tail(difference / self.error, self.freedom) <= chance)
    }

    /// The least difference that passes.
    pub fn margin(&self, chance: f64) -> f64 {
        let (mut low, mut high) = (0.0, 1.0 / chance);
        for _ in 0..32 {
            let t = f64::midpoint(low, high);
            *(if tail(t, self.freedom) > chance { &mut low } else { &mut high }) = t;
        }
        high * self.error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins_are_those_of_a_table_of_students_t() {
        for (freedom, t) in [(1, 63.657), (2, 9.925), (3, 5.841), (8, 3.355), (15, 2.947)] {
            let margin = Spread { error: 1.0, freedom }.margin(0.01);
            assert!((margin - t).abs() < 0.001, "{freedom}: {margin}");
        }
    }
}
