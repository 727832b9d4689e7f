//! How long each kind of span took.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::format::seconds;
use super::table::{HEADING, Table, duration, print_note};
use crate::profile::Filter;
use crate::profile::latency::{Action, Latency, Span, span_name};
use crate::text::{counted, grouped};
use crate::trace::description::Description;

const SLOWEST: usize = 3;
const HISTOGRAMS: usize = 3;
const BAR_COLUMNS: u64 = 40;

/// The spans of one name and number. Times are in nanoseconds.
#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub name: String,
    pub count: u64,
    #[serde(serialize_with = "seconds")]
    pub total: u64,
    #[serde(serialize_with = "seconds")]
    pub p50: Option<u64>,
    #[serde(serialize_with = "seconds")]
    pub p99: Option<u64>,
    #[serde(serialize_with = "seconds")]
    pub max: Option<u64>,
    /// Begins and ends whose other end is missing. They are in no other figure.
    pub incomplete: u64,
    histogram: Vec<Bucket>,
    slowest: Vec<Slow>,
    /// Of every span, the shortest first.
    #[serde(skip)]
    pub lengths: Vec<u64>,
}

/// The spans that took less than `below`, and at least half of that.
#[derive(Clone, Serialize)]
struct Bucket {
    #[serde(serialize_with = "seconds")]
    below: u64,
    count: u64,
}

#[derive(Clone, Serialize)]
struct Slow {
    #[serde(serialize_with = "seconds")]
    length: u64,
    /// From the trace's start, as `--time` counts.
    #[serde(serialize_with = "seconds")]
    at: u64,
    cpu: Option<u32>,
    task: String,
}

/// The most costly first.
pub fn rows(latency: &Latency, filter: &Filter, description: &Description) -> Vec<Row> {
    let mut kinds = BTreeMap::<_, (Vec<&Span>, u64)>::new();
    for span in
        latency.spans.iter().filter(|span| filter.accepts_start(span.task, span.cpu, span.start))
    {
        kinds.entry((span.label, Some(span.number))).or_default().0.push(span);
    }
    for step in
        latency.unmatched.iter().filter(|step| filter.accepts_start(step.task, step.cpu, step.time))
    {
        match step.action {
            Action::Begin { label, number } => {
                kinds.entry((label, Some(number))).or_default().1 += 1
            }
            // Only a begin has the number.
            Action::End { label } => kinds.entry((label, None)).or_default().1 += 1,
            _ => {}
        }
    }
    kinds.retain(|(label, number), _| filter.accepts_span(*label, number.unwrap_or(0)));
    let row = |((label, number), (spans, incomplete))| {
        let unnumbered = || format!("{}:?", description.label(label));
        let name =
            Option::map_or_else(number, unnumbered, |number| span_name(label, number, description));
        Row { name, incomplete, ..measure(spans, filter, description) }
    };
    let mut rows: Vec<_> = kinds.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.total));
    rows
}

fn measure(mut spans: Vec<&Span>, filter: &Filter, description: &Description) -> Row {
    spans.sort_by_key(|span| span.end - span.start);
    let length =
        |span: &&Span| description.nanoseconds(span.end) - description.nanoseconds(span.start);
    let mut lengths: Vec<_> = spans.iter().map(length).collect();
    lengths.sort_unstable();
    // By nearest rank, so each is the length of a span that happened.
    let percentile = |percent: usize| {
        lengths.get((lengths.len() * percent).div_ceil(100).checked_sub(1)?).copied()
    };
    let below =
        |length: u64| length.saturating_add(1).checked_next_power_of_two().unwrap_or(u64::MAX);
    let buckets = lengths.chunk_by(|one, other| below(*one) == below(*other));
    let slow = |span: &&Span| Slow {
        length: length(span),
        at: filter.since_start(span.start),
        cpu: span.cpu,
        task: description.tasks.label(span.task),
    };
    Row {
        count: lengths.len() as u64,
        total: lengths.iter().fold(0, |sum, length| length.saturating_add(sum)),
        p50: percentile(50),
        p99: percentile(99),
        max: percentile(100),
        histogram: buckets
            .map(|bucket| Bucket { below: below(bucket[0]), count: bucket.len() as u64 })
            .collect(),
        slowest: spans.iter().rev().take(SLOWEST).map(slow).collect(),
        lengths,
        ..Row::default()
    }
}

pub fn print(rows: &[Row], top: usize, out: &mut dyn Write) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(
            out,
            "\nThe trace has no spans. A kernel marks them with begin_span and end_span."
        );
    }
    let mut table = Table::new(["count", "total", "p50", "p99", "max", "incomplete", "span"], 1);
    for row in rows.iter().take(top) {
        let times = [row.max.and(Some(row.total)), row.p50, row.p99, row.max]
            .map(|time| time.map_or("-".into(), duration));
        let [count, incomplete] =
            [row.count, row.incomplete].map(|count| grouped(count).to_string());
        table.push([count].into_iter().chain(times).chain([incomplete, row.name.clone()]));
    }
    table.print(out, rows.len().saturating_sub(top))?;
    if let incomplete @ 1.. = rows.iter().map(|row| row.incomplete).sum() {
        let note = format!(
            "{} left out: the other end is missing, or records were lost between the two. Long \
             spans are the likeliest to be among them.",
            counted(incomplete, "span end")
        );
        print_note(&note, out)?;
    }
    rows.iter()
        .filter(|row| row.count != 0)
        .take(HISTOGRAMS.min(top))
        .try_for_each(|row| print_details(row, out))
}

fn print_details(row: &Row, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\n{HEADING}{}{HEADING:#}", row.name)?;
    let most = row.histogram.iter().map(|bucket| bucket.count).max().unwrap_or(1);
    for Bucket { below, count } in &row.histogram {
        let bar = "#".repeat((count * BAR_COLUMNS).div_ceil(most) as usize);
        let (from, to, count) =
            (duration(below / 2), duration(*below), grouped(*count).to_string());
        writeln!(out, "{from:>10} to {to:>9} {count:>9}  {bar}")?;
    }
    for Slow { length, at, cpu, task } in &row.slowest {
        let cpu = cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
        writeln!(
            out,
            "  slowest: {} at {:.6} s, in {task}{cpu}",
            duration(*length),
            *at as f64 / 1e9
        )?;
    }
    Ok(())
}
