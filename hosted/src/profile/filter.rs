//! Which part of a trace is looked at.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use perfmon_core::record::{Data, Record};

use crate::input::Trace;
use crate::text::tell;
use crate::trace::Pass;
use crate::trace::description::{Description, Moment, Task};

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Filters")]
pub struct Options {
    /// The event to show [default: the one with the most PC samples]
    #[arg(short, long, value_name = "NAME")]
    pub event: Option<String>,
    /// Only these CPUs, as in 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", value_parser = crate::text::values::cpu_list)]
    pub cpu: Option<BTreeSet<u32>>,
    /// Only the task with this name or number; may be repeated
    #[arg(long, value_name = "TASK")]
    pub task: Vec<String>,
    /// Only this time, in seconds from the trace's start, as in 0.5..2 or 1..
    #[arg(long, value_name = "FROM..TO", value_parser = crate::text::values::time_range)]
    pub time: Option<Range<u64>>,
    /// Only samples that were taken with interrupts masked
    #[arg(long)]
    pub masked: bool,
}

pub struct Filter<'a> {
    options: &'a Options,
    description: &'a Description,
    task_numbers: Vec<u64>,
    start: u64,
}

impl<'a> Filter<'a> {
    pub fn new(
        options: &'a Options,
        description: &'a Description,
        trace: &mut Trace,
    ) -> Result<Self> {
        let mut start = description.started.unwrap_or(u64::MAX);
        if options.time.is_some() && description.started.is_none() {
            trace.read(Pass::Data, &mut |record| {
                if let Data::Sample(_) = record.data {
                    start = start.min(record.time);
                }
                Ok(())
            })?;
        }
        if options.time.is_some() && description.ticks_per_second == 0 {
            tell("the trace does not give its clock's rate, so --time counts billions of ticks");
        }
        if let Some(wanted) = &options.event {
            let names: Vec<_> = description.events.values().map(|event| &*event.name).collect();
            let known = wanted.starts_with("0x")
                || names.iter().any(|name| closeness(name, wanted).is_some());
            anyhow::ensure!(
                known,
                "the trace has no event `{wanted}`; it has {}",
                names.join(", ")
            );
        }
        let task_numbers = options.task.iter().filter_map(|task| task.parse().ok()).collect();
        Ok(Self { options, description, task_numbers, start })
    }

    /// Whether a CPU's totals hold more than the filter lets through.
    pub fn splits_cpus(&self) -> bool {
        self.options.time.is_some() || !self.options.task.is_empty() || self.options.masked
    }

    #[inline]
    pub fn accepts_cpu(&self, cpu: Option<u32>) -> bool {
        self.options.cpu.as_ref().is_none_or(|cpus| cpu.is_some_and(|cpu| cpus.contains(&cpu)))
    }

    /// Whether `record` passes by its CPU, its time and, if it has them, its task and mask.
    #[inline]
    pub fn accepts(&self, record: &Record<'_>) -> bool {
        self.accepts_any_task(record)
            && match record.data {
                _ if self.options.task.is_empty() => true,
                Data::Sample(sample) => self.accepts_number(sample.task, record),
                Data::TaskCount(count) => self.accepts_number(count.task, record),
                _ => true,
            }
    }

    /// The same, whatever its task.
    #[inline]
    pub fn accepts_any_task(&self, record: &Record<'_>) -> bool {
        let Options { time, masked, .. } = self.options;
        let since_start = || self.description.nanoseconds(record.time.saturating_sub(self.start));
        self.accepts_cpu(record.cpu)
            && time.as_ref().is_none_or(|range| range.contains(&since_start()))
            && match record.data {
                Data::Sample(sample) if *masked && !sample.masked => false,
                // A task's turn is counted whole.
                Data::TaskCount(_) if *masked => false,
                _ => true,
            }
    }

    /// For exports of whole records: like `accepts`, and samples have to be of the chosen event.
    pub fn keeps(&self, record: &Record<'_>) -> bool {
        self.accepts(record)
            && match (record.data, &self.options.event) {
                (Data::Sample(sample), Some(wanted)) => {
                    closeness(&self.description.event(sample.event).name, wanted).is_some()
                }
                (Data::Total(_), _) => !self.splits_cpus(),
                _ => true,
            }
    }

    fn accepts_number(&self, task: Option<u64>, record: &Record<'_>) -> bool {
        self.accepts_task(self.description.tasks.at(task, Moment::of(record)))
    }

    pub fn accepts_task(&self, task: Task) -> bool {
        let name = task.name.map(|id| self.description.name(id));
        self.options.task.is_empty()
            || task.number.is_some_and(|task| self.task_numbers.contains(&task))
            || self.options.task.iter().any(|wanted| Some(&**wanted) == name)
    }
}

/// Whether an event's name is exactly the `wanted` one, if it fits at all: `cycles` also finds
/// `cycles:ppp`.
pub fn closeness(name: &str, wanted: &str) -> Option<bool> {
    let without_modifiers = name.rsplit_once(':').map_or(name, |(plain, _)| plain);
    let exact = name.eq_ignore_ascii_case(wanted);
    (exact || without_modifiers.eq_ignore_ascii_case(wanted)).then_some(exact)
}
