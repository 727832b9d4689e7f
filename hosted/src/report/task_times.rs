//! Splits each task's time into running, runnable and blocked.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::format::seconds;
use super::table::{Table, duration};
use crate::profile::Filter;
use crate::profile::latency::{Action, Latency, State};
use crate::text::counted;
use crate::trace::description::{Description, Task};

/// Times are in nanoseconds.
#[derive(Default, Serialize)]
pub struct Row {
    name: String,
    task: Option<u64>,
    #[serde(serialize_with = "seconds")]
    running: u64,
    #[serde(serialize_with = "seconds")]
    runnable: u64,
    #[serde(serialize_with = "seconds")]
    blocked: u64,
    /// Off the CPU for a cause that is not recorded.
    #[serde(serialize_with = "seconds")]
    waiting: u64,
    /// The sum of the four.
    #[serde(serialize_with = "seconds")]
    life: u64,
    blocked_on: BTreeMap<String, Time>,
    /// Waits whose end is missing. They are in no other figure.
    incomplete: u64,
}

#[derive(Default, Serialize)]
struct Time(#[serde(serialize_with = "seconds")] u64);

/// The longest life first.
pub fn rows(latency: &Latency, filter: &Filter<'_>, description: &Description) -> Vec<Row> {
    let mut rows = BTreeMap::<Task, Row>::new();
    let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
    for stretch in &latency.stretches {
        let time = filter.clip(stretch.start, stretch.end);
        if time.is_empty() || !filter.accepts_task(stretch.task) || !filter.accepts_cpu(stretch.cpu)
        {
            continue;
        }
        let (row, length) = (rows.entry(stretch.task).or_default(), time.end - time.start);
        let sum = match stretch.state {
            State::Running => &mut row.running,
            State::Runnable => &mut row.runnable,
            State::Blocked(_) => &mut row.blocked,
            State::Waiting => &mut row.waiting,
        };
        add(sum, length);
        add(&mut row.life, length);
        if let Some(reason) = stretch.state.reason(description) {
            add(&mut row.blocked_on.entry(reason).or_default().0, length);
        }
    }
    for step in latency.unmatched.iter().filter(|step| matches!(step.action, Action::SwitchOut)) {
        if filter.accepts_start(step.task, step.cpu, step.time) {
            rows.entry(step.task).or_default().incomplete += 1;
        }
    }
    let named = |(task, row): (Task, Row)| Row {
        name: description.tasks.label(task),
        task: task.number,
        ..row
    };
    let mut rows: Vec<_> = rows.into_iter().map(named).collect();
    rows.sort_by_key(|row| Reverse(row.life));
    rows
}

pub fn print(rows: &[Row], latency: &Latency, top: usize, out: &mut dyn Write) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let mut table =
        Table::new(["life", "running", "runnable", "blocked", "unknown", "task", "blocked on"], 2);
    for row in rows.iter().take(top) {
        let times = [row.life, row.running, row.runnable, row.blocked, row.waiting];
        let mut reasons: Vec<_> = row.blocked_on.iter().collect();
        reasons.sort_by_key(|(_, time)| Reverse(time.0));
        let reasons: Vec<_> = reasons
            .iter()
            .take(3)
            .map(|(name, time)| format!("{name} {}", duration(time.0)))
            .collect();
        let task = format!("{} [{}]", row.name, row.task.unwrap_or_default());
        let times = times.map(|time| if time == 0 { "-".into() } else { duration(time) });
        table.push(times.into_iter().chain([task, reasons.join(", ")]));
    }
    table.print(out, rows.len().saturating_sub(top))?;
    if !latency.has_causes {
        writeln!(
            out,
            "No task says why it leaves its CPU; a kernel does that with leave_cpu and wake_task."
        )?;
    }
    if latency.unwoken != 0 {
        let waits = counted(latency.unwoken, "blocked wait");
        writeln!(
            out,
            "{waits} ended with no wake on record, so `blocked` includes waiting for a CPU."
        )?;
    }
    if let incomplete @ 1.. = rows.iter().map(|row| row.incomplete).sum() {
        let waits = counted(incomplete, "wait");
        writeln!(out, "{waits} left out: the trace ends first, or records were lost meanwhile.")?;
    }
    Ok(())
}
