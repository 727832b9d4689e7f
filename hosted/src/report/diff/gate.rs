//! `--fail-above`: whether anything grew by more than a limit.
//!
//! Renaming, moving and inlining take cost from one row to another, and so does a call that becomes
//! a tail call. So a function's growth counts only as far as it is also that of its family: itself
//! and all the code that it may have got cost from. The whole has no family to hide in.

use anyhow::{Result, bail, ensure};
use hashbrown::HashSet;

use super::comparison::{Comparison, Row};
use super::noise::{Basis, Change, Cost, MIN_RUNS};
use crate::text::{grouped, tell};

/// Ends the command as wrong usage, so that a script can tell it from a regression.
pub fn needs_more_runs(why: &str) -> anyhow::Error {
    let message = format!(
        "{why}. Give --fail-above at least {MIN_RUNS} runs a side, as in `perfmon diff old-*.perfmon \
         --vs new-*.perfmon`\n"
    );
    clap::Error::raw(clap::error::ErrorKind::TooFewValues, message).into()
}

pub const HOSTS_TIME: &str =
    "these costs follow the host's load, so one pair of runs cannot show whether they changed";

/// Two buffers that filled up hold the same, however much the rest has grown.
pub fn require_whole(mut lost_percents: impl Iterator<Item = f64>, limit: f64) -> Result<()> {
    ensure!(
        lost_percents.all(|lost| lost <= limit),
        "more than {limit}% of a trace was lost, so such growth might not show; stream the trace, \
         or give it more memory"
    );
    Ok(())
}

/// Whether the row's cost may now be in any other.
fn has_given_way(row: &Row, comparison: &Comparison) -> bool {
    let is_named = comparison.pairing.functions[row.number].is_named();
    let is_called_less = row.calls.is_some_and(|calls| calls.growth() < 0);
    row.own.growth() < 0 && (row.total.after == 0 || is_called_less || !is_named)
}

fn family_costs(function: usize, comparison: &Comparison) -> Vec<Cost> {
    let Comparison { runs, pairing, rows, noise, .. } = comparison;
    let givers = rows.iter().filter(|row| has_given_way(row, comparison));
    let mut family: HashSet<_> = givers.map(|row| row.number).collect();
    let has_shrunk = |function: usize| {
        let [before, after] = noise.means(&pairing.own[function]);
        after < before
    };
    for (_, stack, _) in pairing.stacks(runs) {
        if let Some(depth) = stack.iter().rposition(|it| *it == function) {
            family.extend(&stack[..=depth]);
            // It may have been inlined in its caller before.
            family.extend(stack.get(depth + 1).filter(|caller| has_shrunk(**caller)));
        }
    }
    let mut inlined = HashSet::new();
    for (run, numbers) in runs.iter().zip(&pairing.numbers) {
        for (host, name) in &run.inlined {
            if numbers[*host as usize] == function {
                inlined.insert(name);
            } else if *name == pairing.functions[function].name {
                family.insert(numbers[*host as usize]);
            }
        }
    }
    let all = 0..pairing.functions.len();
    family.extend(all.filter(|it| inlined.contains(&pairing.functions[*it].name)));

    let mut costs = vec![Cost::default(); runs.len()];
    for member in family {
        costs.iter_mut().zip(&pairing.own[member]).for_each(|(sum, cost)| *sum += *cost);
    }
    costs
}

pub fn check(comparison: &Comparison, limit: f64) -> Result<()> {
    let Comparison { runs, pairing, rows, noise, whole } = comparison;
    if noise.basis == Basis::Shares {
        return Err(needs_more_runs(HOSTS_TIME));
    }
    let is_over = |change: Change| change.is_beyond_noise && change.of_whole > limit;
    // A new function's cost is its callers' and the whole's, if it is new cost at all.
    let find = |is_over: &dyn Fn(&[Cost]) -> bool| {
        rows.iter().find(|row| {
            pairing.functions[row.number].is_named()
                && pairing.sides_with(row.number, noise) == [true; 2]
                && is_over(&pairing.total[row.number])
                && is_over(&family_costs(row.number, comparison))
        })
    };
    let culprit = find(&|costs| is_over(noise.judge(costs)));
    let grown = culprit.map(|row| match is_over(row.own) {
        true => (format!("{} itself", row.shown), row.own),
        false => (format!("{} with its callees", row.shown), row.total),
    });
    if let Some((what, change)) = grown.or(is_over(*whole).then(|| ("the whole".into(), *whole))) {
        bail!(
            "{what} grew by {:.1}% of A's whole, from {} to {}, which is over {limit}%",
            change.of_whole,
            grouped(change.before),
            grouped(change.after)
        );
    }
    let has_gain = rows.iter().any(|row| row.own.is_beyond_noise && row.own.of_whole < -limit);
    let has_more_share = |costs: &[Cost]| noise.growth_by_share(costs).is_some_and(|it| it > limit);
    if !has_gain && let Some(row) = find(&has_more_share) {
        bail!(
            "the share of {} grew beyond noise, and the runs vary too much to show that the rest \
             got faster; more runs can tell",
            row.shown
        );
    }
    if let Some(margin) = noise.margin().filter(|margin| *margin > limit) {
        tell(format_args!(
            "the runs vary so much that the whole could grow by {margin:.1}% and pass; take more runs"
        ));
    }
    require_whole(runs.iter().map(|run| run.lost_percent), limit)
}
