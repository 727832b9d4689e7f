//! Splits each task's time into running, runnable and blocked.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::format::seconds;
use super::table::{Table, duration, print_note};
use super::task_groups::{Members, Tasks};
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
    #[serde(skip)]
    members: Members,
}

#[derive(Default, Serialize)]
struct Time(#[serde(serialize_with = "seconds")] u64);

fn row_of(task: Task, tasks: Tasks, rows: &mut BTreeMap<Task, Row>) -> &mut Row {
    let row = rows.entry(tasks.row_of(task)).or_default();
    row.members.0.insert(task);
    row
}

/// The longest life first.
pub fn rows(
    latency: &Latency,
    filter: &Filter,
    description: &Description,
    tasks: Tasks,
) -> Vec<Row> {
    let mut rows = BTreeMap::<Task, Row>::new();
    let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
    for stretch in &latency.stretches {
        let time = filter.clip(stretch.start, stretch.end);
        if time.is_empty() || !filter.accepts_task(stretch.task) || !filter.accepts_cpu(stretch.cpu)
        {
            continue;
        }
        let (row, length) = (row_of(stretch.task, tasks, &mut rows), time.end - time.start);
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
            row_of(step.task, tasks, &mut rows).incomplete += 1;
        }
    }
    let named = |(task, row): (Task, Row)| Row {
        name: description.tasks.label(task),
        task: row.members.number(),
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
        let task = row.members.label(&row.name);
        let times = times.map(|time| if time == 0 { "-".into() } else { duration(time) });
        table.push(times.into_iter().chain([task, reasons.join(", ")]));
    }
    table.print(out, rows.len().saturating_sub(top))?;
    if !latency.has_causes {
        let note =
            "No task says why it leaves its CPU; a kernel does that with leave_cpu and wake_task.";
        print_note(note, out)?;
    }
    if latency.unwoken != 0 {
        let waits = counted(latency.unwoken, "blocked wait");
        let effect = "so `blocked` includes waiting for a CPU";
        print_note(&format!("{waits} ended with no wake on record, {effect}."), out)?;
    }
    if let incomplete @ 1.. = rows.iter().map(|row| row.incomplete).sum() {
        let waits = counted(incomplete, "wait");
        let cause = "the trace ends first, or records were lost meanwhile";
        print_note(&format!("{waits} left out: {cause}."), out)?;
    }
    Ok(())
}
