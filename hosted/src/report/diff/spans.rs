//! `perfmon diff --spans`: which spans got slower or faster. They are matched by name and number.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::analysis::{Analysis, Arguments};
use crate::profile::Detail;
use crate::report::format::{TextOrJson, print_json};
use crate::report::spans::{Row, rows};
use crate::report::table::{Table, duration};
use crate::text::grouped;
use crate::trace::Damage;

pub fn read(arguments: &Arguments) -> Result<(Vec<Row>, Option<Damage>)> {
    let mut analysis = Analysis::open(arguments, Detail::Functions)?;
    let (profile, latency) = analysis.profile_with_latency()?;
    let found = rows(&latency, &analysis.filter, &analysis.description);
    ensure!(!found.is_empty(), "{} has no spans", arguments.input.path.display());
    Ok((found, profile.damage))
}

pub fn print(
    sides: [Vec<Row>; 2],
    format: TextOrJson,
    top: usize,
    out: &mut dyn Write,
) -> Result<()> {
    let mut by_name = BTreeMap::<String, [Row; 2]>::new();
    for (side, rows) in sides.into_iter().enumerate() {
        for row in rows {
            let pair = by_name.entry(row.name.clone()).or_default();
            pair[side] = row;
        }
    }
    let mut pairs = Vec::from_iter(by_name);
    pairs.sort_by_key(|(_, [old, new])| Reverse(old.total.abs_diff(new.total)));
    let omitted = pairs.split_off(pairs.len().min(top)).len();
    if format == TextOrJson::Json {
        let spans = pairs
            .iter()
            .map(|(name, [old, new])| json!({ "name": name, "before": old, "after": new }));
        return print_json(&json!({ "spans": spans.collect::<Vec<_>>() }), out);
    }
    let mut table = Table::new(["count", "p50", "p99", "max", "incomplete", "span"], 1);
    for (name, pair) in pairs {
        let both = |figure: &dyn Fn(&Row) -> String| pair.each_ref().map(figure).join(" > ");
        let time = |time: Option<u64>| time.map_or("-".into(), duration);
        table.push([
            both(&|row| grouped(row.count).to_string()),
            both(&|row| time(row.p50)),
            both(&|row| time(row.p99)),
            both(&|row| time(row.max)),
            both(&|row| grouped(row.incomplete).to_string()),
            name,
        ]);
    }
    writeln!(out, "Each figure is before > after.")?;
    Ok(table.print(out, omitted)?)
}
