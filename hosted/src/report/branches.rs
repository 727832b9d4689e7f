//! The hottest branches.

use std::cmp::Reverse;
use std::io::{self, Write};

use hashbrown::HashMap;
use perfmon_core::record::Privilege;
use serde::Serialize;

use super::contents::Report;
use super::table::{Table, share};
use crate::profile::Edge;
use crate::symbols::{Origin, Symbolizer};
use crate::text::{grouped, percent};

#[derive(Serialize)]
pub struct Row {
    /// Addresses as they ran.
    from: String,
    to: String,
    from_function: String,
    to_function: String,
    count: u64,
    mispredicted: u64,
    /// The mean since the branch before, where the hardware tells.
    cycles: Option<f64>,
    #[serde(skip)]
    functions: [usize; 2],
}

pub fn rows(report: &Report<'_>, symbolizer: &mut Symbolizer) -> Vec<Row> {
    let mut edges = HashMap::<[(u64, usize); 2], Edge>::new();
    let has_chosen = report.profile.edges.keys().any(|(event, ..)| Some(*event) == report.event);
    for (&(_, layout, from, to), edge) in report
        .profile
        .edges
        .iter()
        .filter(|((event, ..), _)| !has_chosen || Some(*event) == report.event)
    {
        // A branch record does not say which side each end is on.
        let ends = [from, to].map(|address| {
            let place = symbolizer.place(Origin { layout, privilege: Privilege::Unknown }, address);
            (address, symbolizer.frames(place)[0].function)
        });
        let sum = edges.entry(ends).or_default();
        (sum.taken, sum.mispredicted) =
            (sum.taken + edge.taken, sum.mispredicted + edge.mispredicted);
        (sum.cycles, sum.timed) = (sum.cycles + edge.cycles, sum.timed + edge.timed);
    }
    let name = |function: usize| &symbolizer.functions[function].name;
    // Hardware pads a short list with zeros.
    let mut edges: Vec<_> =
        edges.into_iter().filter(|([(from, _), (to, _)], _)| from | to != 0).collect();
    edges.sort_by_key(|(ends, edge)| {
        (Reverse(edge.taken), ends.map(|(address, function)| (address, name(function))))
    });
    let row = |([(from, source), (to, target)], edge): ([(u64, usize); 2], Edge)| Row {
        from: format!("{from:#x}"),
        to: format!("{to:#x}"),
        from_function: name(source).clone(),
        to_function: name(target).clone(),
        count: edge.taken,
        mispredicted: edge.mispredicted,
        cycles: (edge.timed != 0).then(|| edge.cycles as f64 / edge.timed as f64),
        functions: [source, target],
    };
    edges.into_iter().map(row).collect()
}

pub fn print(rows: &[Row], names: &[String], top: usize, out: &mut dyn Write) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(
            out,
            "\nThe trace has no branch records; collect with Flags::LAST_BRANCH or `record -b`."
        );
    }
    let all = rows.iter().map(|row| row.count).sum();
    let end = |address: &str, function: &str| {
        if function == address { address.into() } else { format!("{address} {function}") }
    };
    let mut table = Table::new(["share", "taken", "mispredicted", "cycles", "from", "to"], 2);
    for row in rows.iter().take(top) {
        let cycles = row.cycles.map_or("-".into(), |cycles| format!("{cycles:.1}"));
        let [of_all, missed] =
            [percent(row.count, all), percent(row.mispredicted, row.count)].map(share);
        table.push([
            of_all,
            grouped(row.count).to_string(),
            missed,
            cycles,
            end(&row.from, &names[row.functions[0]]),
            end(&row.to, &names[row.functions[1]]),
        ]);
    }
    table.print(out, rows.len().saturating_sub(top))
}
