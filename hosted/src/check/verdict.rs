//! Holds each benchmark to its limit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::baseline::Baseline;
use super::benchmark::{Cost, Kind, REST, matches, unit_of};
use super::measure::Measured;

const MAX_CHANGES: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It did not run, or the trace cannot tell its cost.
    Failed,
    Over,
    /// It is below its baseline by more than it may be above.
    Gain,
    /// The baseline lacks it.
    New,
    Within,
}

/// A function under a benchmark.
#[derive(Serialize)]
pub struct Change {
    pub function: String,
    pub before: u64,
    pub after: u64,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub verdict: Verdict,
    pub unit: String,
    pub baseline: Option<u64>,
    pub value: Option<u64>,
    pub limit: Option<String>,
    /// Why it failed.
    pub reason: Option<String>,
    /// The largest, in the direction of the whole.
    pub changes: Vec<Change>,
}

impl Row {
    fn new(name: &str, verdict: Verdict) -> Self {
        let (baseline, value, limit, reason, changes) = Default::default();
        Self {
            name: name.into(),
            verdict,
            unit: unit_of(name).into(),
            baseline,
            value,
            limit,
            reason,
            changes,
        }
    }
}

/// Those that need attention come first. `patterns` have to find something.
pub fn rows(baseline: &Baseline, measured: &Measured, patterns: &[String]) -> Vec<Row> {
    let is_wanted = |name: &&String| patterns.iter().any(|pattern| matches(pattern, name));
    let names: BTreeSet<_> =
        baseline.costs.keys().filter(is_wanted).chain(measured.costs.keys()).collect();
    let idle = patterns.iter().filter(|pattern| !names.iter().any(|name| matches(pattern, name)));
    let row = |name: &String| {
        let (before, after) = (baseline.costs.get(name), measured.costs.get(name));
        let mut row = Row::new(name, Verdict::New);
        let limit = before.map(|cost| baseline.limit_of(name, cost.total));
        (row.baseline, row.limit) = (before.map(|it| it.total), limit.map(|it| it.to_string()));
        row.reason =
            measured.lost.get(name).cloned().or_else(|| after.is_none().then(|| did_not_run(name)));
        match (before.zip(limit), after) {
            (_, None) => row.verdict = Verdict::Failed,
            _ if row.reason.is_some() => row.verdict = Verdict::Failed,
            (None, Some(after)) => row.value = Some(after.total),
            (Some((before, limit)), Some(after)) => {
                let highest = limit.highest(before.total);
                row.value = Some(after.total);
                row.verdict = match after.total {
                    value if value > highest => Verdict::Over,
                    value
                        if before.total.saturating_sub(value)
                            > highest.saturating_sub(before.total) =>
                    {
                        Verdict::Gain
                    }
                    _ => Verdict::Within,
                };
                row.changes = changes(before, after);
            }
        }
        row
    };
    let mut rows: Vec<_> = names.iter().copied().chain(idle).map(row).collect();
    rows.sort_by_key(|row| row.verdict);
    rows
}

fn did_not_run(name: &str) -> String {
    match Kind::of(name) {
        Kind::Function => "it did not run, or it has been inlined or renamed".into(),
        Kind::Event | Kind::Span => "the trace does not have it".into(),
    }
}

fn changes(before: &Cost, after: &Cost) -> Vec<Change> {
    let change =
        |function: &str, before, after| Change { function: function.into(), before, after };
    let listed = before.parts.iter().filter(|(name, _)| *name != REST);
    let (kept, gone): (Vec<_>, Vec<_>) =
        listed.partition(|(name, _)| after.parts.contains_key(*name));
    let mut all: Vec<_> =
        kept.iter().map(|(name, cost)| change(name, **cost, after.parts[*name])).collect();
    let mut gone: Vec<_> = gone.iter().map(|(name, cost)| change(name, **cost, 0)).collect();
    // A function with no line had less than this.
    let unlisted = before.parts.get(REST).map_or(0, |rest| (*rest).min(before.total / 1000));
    let mut rest = 0;
    for (name, cost) in after.parts.iter().filter(|(name, _)| !before.parts.contains_key(*name)) {
        match gone.iter().position(|it| it.before == *cost) {
            // It has only been renamed.
            Some(index) => drop(gone.swap_remove(index)),
            None if *cost > unlisted => all.push(change(name, 0, *cost)),
            None => rest += cost,
        }
    }
    all.extend(gone);
    all.push(change(REST, before.parts.get(REST).copied().unwrap_or(0), rest));
    let direction = after.total.cmp(&before.total);
    all.retain(|it| {
        direction.is_ne() && it.after.cmp(&it.before) == direction && !before.parts.is_empty()
    });
    all.sort_by_key(|it| Reverse(it.after.abs_diff(it.before)));
    all.truncate(MAX_CHANGES);
    all
}
