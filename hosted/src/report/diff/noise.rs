//! Tells a change from noise, which is that of sampling and that between runs.

use std::ops::AddAssign;

use super::spread::{Spread, mean};
use crate::profile::Tally;

/// The chance that noise passes for a change of the whole, and again for one of any part.
pub const FALSE_ALARMS: f64 = 0.01;
/// With fewer runs a side, their spread says too little of the host.
pub const MIN_RUNS: usize = 3;
/// A host whose load changes slows some code more than the rest. One pair of runs allows for this
/// factor between the two.
const UNEVEN_HOST: f64 = 4.0;
/// Once a share has surely changed, this chance settles whether the function did or the rest.
const WRONG_CULPRIT: f64 = 0.05;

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

fn sum(costs: impl Iterator<Item = Cost>) -> Cost {
    costs.fold(Cost::default(), |mut sum, cost| {
        sum += cost;
        sum
    })
}

/// How one trace was sampled.
#[derive(Clone, Copy, Default)]
pub struct Sampling {
    pub all: Cost,
    /// With a fixed period the whole is exact, and only its division is left to chance.
    pub is_periodic: bool,
    /// Nothing at all is left to chance.
    pub is_exact: bool,
    /// The same work costs more while the host is busy.
    pub follows_host: bool,
    pub cpus: usize,
}

impl Sampling {
    fn variance(&self, part: Cost, basis: Basis) -> f64 {
        if self.is_exact {
            return 0.0;
        }
        let all = self.all.weight.max(1) as f64;
        // The spread of runs shows all that varies in their wholes.
        let has_whole = self.is_periodic || basis == Basis::Spread;
        let share = if has_whole { part.weight as f64 / all } else { 0.0 };
        // Each CPU ends in the middle of a period.
        let rounding = self.cpus.max(1) as f64 * (self.all.squares / all).powi(2);
        part.squares * (1.0 - share).powi(2)
            + (self.all.squares - part.squares) * share.powi(2)
            + rounding
    }
}

/// What changes are judged by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// Two counted traces, in which every change is real.
    Exact,
    /// The number of samples in two traces.
    Samples,
    /// The same, and a function's share too, as too few runs in the host's time tell nothing else.
    Shares,
    /// The spread of several runs.
    Spread,
}

impl Basis {
    pub fn of([before, after]: [usize; 2], follows_host: bool, is_exact: bool) -> Self {
        match before + after {
            _ if follows_host && before.min(after) < MIN_RUNS => Self::Shares,
            3.. => Self::Spread,
            _ if is_exact => Self::Exact,
            _ => Self::Samples,
        }
    }
}

/// A figure's mean on each side.
#[derive(Clone, Copy)]
pub struct Change {
    pub before: u64,
    pub after: u64,
    /// The growth, as a percentage of the whole before.
    pub of_whole: f64,
    pub is_beyond_noise: bool,
}

impl Change {
    pub fn growth(self) -> i64 {
        (i128::from(self.after) - i128::from(self.before)).clamp(i64::MIN.into(), i64::MAX.into())
            as i64
    }
}

pub fn rounded_mean(values: impl ExactSizeIterator<Item = u64>) -> u64 {
    let count = values.len().max(1) as u128;
    ((values.map(u128::from).sum::<u128>() + count / 2) / count) as u64
}

/// How many standard deviations a change has to be. Among many `figures` some are far off by
/// chance, so the bar rises with their number. This bound on the tail is about five times too high.
pub fn deviations(figures: usize) -> f64 {
    (2.0 * (figures as f64 / (5.0 * FALSE_ALARMS)).ln()).sqrt()
}

pub struct Noise {
    pub basis: Basis,
    pub follows_host: bool,
    /// A's runs, and then B's. Every list of costs is in this order.
    runs: Vec<Sampling>,
    runs_before: usize,
    deviations: f64,
    /// What all figures of all runs weigh together.
    all_figures: f64,
}

impl Noise {
    pub fn new(runs: Vec<Sampling>, runs_before: usize, figures: &[&[Cost]]) -> Self {
        let follows_host = runs.iter().any(|run| run.follows_host);
        let basis = Basis::of(
            [runs_before, runs.len() - runs_before],
            follows_host,
            runs.iter().all(|run| run.is_exact),
        );
        let all_figures = figures.iter().copied().flatten().map(|cost| cost.weight as f64).sum();
        Self {
            basis,
            follows_host,
            runs,
            runs_before,
            deviations: deviations(figures.len() + 1),
            all_figures,
        }
    }

    pub fn sides<'a, T>(&self, of_runs: &'a [T]) -> [&'a [T]; 2] {
        of_runs.split_at(self.runs_before).into()
    }

    /// How many of a side's `runs` count. A host's load only ever adds time, so the faster half says
    /// most of the code.
    fn kept(&self, runs: usize) -> usize {
        if self.follows_host { runs.min(runs.div_ceil(2) + 1) } else { runs }
    }

    pub fn means(&self, costs: &[Cost]) -> [u64; 2] {
        self.sides(costs).map(|side| {
            let mut weights = Vec::from_iter(side.iter().map(|cost| cost.weight));
            weights.sort_unstable();
            rounded_mean(weights.into_iter().take(self.kept(side.len())))
        })
    }

    fn spread(&self, costs: &[Cost]) -> Spread {
        let weights = Vec::from_iter(costs.iter().map(|cost| cost.weight as f64));
        Spread::of(self.sides(&weights), |runs| self.kept(runs))
    }

    fn wholes(&self) -> Vec<Cost> {
        self.runs.iter().map(|run| run.all).collect()
    }

    pub fn judge_whole(&self) -> Change {
        self.judge_at(&self.wholes(), FALSE_ALARMS)
    }

    /// By what percentage the whole has to change to be beyond the spread of the runs.
    pub fn margin(&self) -> Option<f64> {
        let wholes = self.wholes();
        let margin = || self.spread(&wholes).margin(FALSE_ALARMS) / self.means(&wholes)[0] as f64;
        (self.basis == Basis::Spread).then(|| 100.0 * margin())
    }

    /// The parts share the chance of a false alarm by their weights, so that a thousand small
    /// functions do not hide the change of a large one.
    fn chance(&self, costs: &[Cost]) -> f64 {
        FALSE_ALARMS * costs.iter().map(|cost| cost.weight as f64).sum::<f64>() / self.all_figures
    }

    pub fn judge(&self, costs: &[Cost]) -> Change {
        self.judge_at(costs, self.chance(costs))
    }

    /// A host slows all code much alike, so shares vary far less between its runs than costs do. If
    /// this share has changed beyond its spread, gives the growth that would explain that with the
    /// rest unchanged, as a percentage of the whole.
    pub fn growth_by_share(&self, costs: &[Cost]) -> Option<f64> {
        if self.basis != Basis::Spread || !self.follows_host {
            return None;
        }
        let whole = |run: &Sampling| run.all.weight.max(1) as f64;
        let each = self.runs.iter().zip(costs);
        let shares = Vec::from_iter(each.clone().map(|(run, it)| it.weight as f64 / whole(run)));
        let variances = each.map(|(run, it)| run.variance(*it, self.basis) / whole(run).powi(2));
        let [old, new] = self.sides(&shares).map(mean);
        let difference = (new - old).abs();
        (self.is_beyond_sampling(difference, variances)
            && Spread::of(self.sides(&shares), |all| all)
                .is_passed_by(difference, self.chance(costs)))
        .then(|| 100.0 * (new - old) / (1.0 - new))
    }

    /// Runs with few samples may agree by chance, so their spread is never enough by itself.
    fn is_beyond_sampling(&self, difference: f64, variances: impl Iterator<Item = f64>) -> bool {
        let variances = Vec::from_iter(variances);
        let [old, new] = self.sides(&variances).map(|side| mean(side) / side.len() as f64);
        difference > self.deviations * (old + new).sqrt()
    }

    fn judge_at(&self, costs: &[Cost], chance: f64) -> Change {
        let [before, after] = self.means(costs);
        let difference = before.abs_diff(after) as f64;
        let variances = self.runs.iter().zip(costs).map(|(run, it)| run.variance(*it, self.basis));
        let is_beyond_sampling = self.is_beyond_sampling(difference, variances);
        let is_beyond_noise = match self.basis {
            Basis::Exact | Basis::Samples => is_beyond_sampling,
            Basis::Shares => is_beyond_sampling && self.has_share_moved(costs, after > before),
            Basis::Spread => match self.growth_by_share(costs) {
                // The share has told the way, so only one tail counts.
                Some(growth) if (growth > 0.0) == (after > before) => {
                    self.spread(costs).is_passed_by(difference, 2.0 * WRONG_CULPRIT)
                }
                _ => is_beyond_sampling && self.spread(costs).is_passed_by(difference, chance),
            },
        };
        let whole = self.means(&self.wholes())[0].max(1) as f64;
        let growth = if after < before { -difference } else { difference };
        Change { before, after, of_whole: 100.0 * growth / whole, is_beyond_noise }
    }

    /// Whether the share of `costs` has risen, or else fallen, by more than the host explains.
    fn has_share_moved(&self, costs: &[Cost], upwards: bool) -> bool {
        let wholes = self.wholes();
        let [old, new] = [0, 1].map(|side| {
            let [part, all] = [costs, &wholes].map(|it| sum(self.sides(it)[side].iter().copied()));
            let weight = all.weight.max(1) as f64;
            (part.weight as f64 / weight, weight * weight / all.squares)
        });
        let ((low, low_samples), (high, high_samples)) =
            if upwards { (old, new) } else { (new, old) };
        let low = UNEVEN_HOST * low / (UNEVEN_HOST * low + 1.0 - low);
        let share = (low * low_samples + high * high_samples) / (low_samples + high_samples);
        let variance = share * (1.0 - share) * (1.0 / low_samples + 1.0 / high_samples);
        high - low > self.deviations * variance.sqrt()
    }
}
