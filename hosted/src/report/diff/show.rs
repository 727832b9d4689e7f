//! A comparison as a table, as JSON and as a flame graph.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::comparison::Comparison;
use super::noise::{Change, Cost};
use crate::flame::{CallTree, Colour, Heading, Look};
use crate::report::format;
use crate::report::table::{Table, print_note};
use crate::text::{grouped, percent};

const GREW: Colour = Colour { fill: "rgb(240,105,105)", meaning: "grew" };
const SHRANK: Colour = Colour { fill: "rgb(140,190,240)", meaning: "shrank" };
const SAME: Colour = Colour { fill: "rgb(215,215,215)", meaning: "within sampling noise" };

fn relative(change: Change) -> String {
    let noise = if change.is_beyond_noise || change.is_exact { "" } else { "~" };
    match (change.before, change.after) {
        (0, 0) => "-".into(),
        (0, _) => format!("{noise}new"),
        (_, 0) => format!("{noise}gone"),
        (before, after) => format!("{noise}{:+.1}%", percent(after, before) - 100.0),
    }
}

fn sentence(change: Change) -> String {
    format!(
        "{} before, {} after ({})",
        grouped(change.before),
        grouped(change.after),
        relative(change)
    )
}

/// A weight in at most six columns.
fn brief(weight: u64) -> String {
    let thousands = weight.checked_ilog10().unwrap_or(0) / 3;
    match weight {
        ..10_000 => grouped(weight).to_string(),
        _ => {
            let prefix = ["", "k", "M", "G", "T", "P", "E"][thousands as usize];
            format!("{:.1}{prefix}", weight as f64 / 1000_f64.powi(thousands as i32))
        }
    }
}

pub fn print(comparison: &Comparison, top: usize, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "{}: {}", comparison.sides[0].event, sentence(comparison.whole))?;
    let heading =
        ["self A", "self B", "change", "total A", "total B", "change", "of whole", "function"];
    let mut table = Table::new(heading, 1);
    for row in comparison.rows.iter().take(top) {
        let cells =
            [row.own, row.total].map(|it| [brief(it.before), brief(it.after), relative(it)]);
        let last = [format!("{:+.1}%", row.total.of_whole), row.shown.clone()];
        table.push(cells.into_iter().flatten().chain(last));
    }
    table.print(out, comparison.rows.len().saturating_sub(top))?;
    let noise = if comparison.whole.is_exact {
        "Both traces are exact."
    } else {
        "~ marks a change that is within sampling noise."
    };
    Ok(print_note(
        &format!("{noise} `of whole` is the change of the total, as a share of all of A."),
        out,
    )?)
}

pub fn print_json(comparison: &Comparison, top: usize, out: &mut dyn Write) -> Result<()> {
    let growth = |change: Change| change.after as f64 - change.before as f64;
    let functions = comparison.rows.iter().take(top).map(|row| {
        json!({
            "name": row.name,
            "before": row.own.before,
            "after": row.own.after,
            "change": growth(row.own),
            "significant": row.own.is_beyond_noise,
            "total_before": row.total.before,
            "total_after": row.total.after,
            "total_change": growth(row.total),
            "total_significant": row.total.is_beyond_noise,
        })
    });
    let document = json!({
        "event": comparison.sides[0].event,
        "before": comparison.whole.before,
        "after": comparison.whole.after,
        "significant": comparison.whole.is_beyond_noise,
        "functions": functions.collect::<Vec<_>>(),
    });
    format::print_json(&document, out)
}

pub fn draw(comparison: &Comparison, out: &mut dyn Write) -> Result<()> {
    let mut tree = CallTree::<usize, [Cost; 2]>::default();
    for (side, stack, cost) in comparison.stacks() {
        tree.add(stack.into_iter().rev(), |costs| costs[side] += cost);
    }
    let mut rows: Vec<_> = comparison.rows.iter().collect();
    rows.sort_by_key(|row| row.number);
    let look = |number: &usize, costs: &[Cost; 2]| {
        let (row, change) = (rows[*number], comparison.noise.judge(*costs));
        let colour = match change.is_beyond_noise {
            true if change.after > change.before => GREW,
            true => SHRANK,
            false => SAME,
        };
        Look {
            label: row.shown.clone(),
            name: row.name.clone(),
            note: Some(sentence(change)),
            colour,
        }
    };
    let warnings = comparison.sides.iter().flat_map(|side| side.remarks.clone());
    let heading = Heading {
        title: format!("Flame graph of B against A: {}", comparison.sides[0].event),
        remarks: [sentence(comparison.whole)].into_iter().chain(warnings).collect(),
        unit: "events",
        legend: &[GREW, SHRANK, SAME],
    };
    // inferno adds widths up in numbers that a saturated weight would overflow.
    let scale = (comparison.whole.after >> 52).max(1);
    tree.draw(&heading, |[_, after]| after.weight / scale, look, out)
}
