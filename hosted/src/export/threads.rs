//! Process and thread numbers, for formats that know only Linux's.

use indexmap::IndexSet;
use perfmon_core::record::{Record, Sample};

use crate::trace::description::{Description, Layout, Moment, Task};

/// A kernel's address spaces and tasks are any 64-bit numbers, so they are numbered afresh. A
/// reused number gets a new one, which tells its holders apart without a clock.
pub struct Threads<'a> {
    description: &'a Description,
    numbered: IndexSet<(u64, Layout, Member)>,
}

/// What is numbered within an address space.
#[derive(PartialEq, Eq, Hash)]
enum Member {
    Process,
    Task(Task),
    /// Stands in for the thread where the kernel reports no tasks.
    Cpu(Option<u32>),
}

impl<'a> Threads<'a> {
    pub fn new(description: &'a Description) -> Self {
        Self { description, numbered: IndexSet::new() }
    }

    pub fn ids(&mut self, record: &Record<'_>, sample: &Sample<'_>) -> (u32, u32) {
        if self.description.source.is_linux {
            return (sample.space as u32, sample.task.map_or(u32::MAX, |task| task as u32));
        }
        let layout = self.description.spaces.layout(sample.space, Moment::of(record));
        let thread = match sample.task {
            Some(_) => Member::Task(self.task(record, sample)),
            None => Member::Cpu(record.cpu),
        };
        let mut number =
            |member| self.numbered.insert_full((sample.space, layout, member)).0 as u32 + 1;
        (number(Member::Process), number(thread))
    }

    pub fn task(&self, record: &Record<'_>, sample: &Sample<'_>) -> Task {
        self.description.tasks.at(sample.task, Moment::of(record))
    }

    pub fn name(&self, record: &Record<'_>, sample: &Sample<'_>) -> String {
        match (sample.task, record.cpu) {
            (Some(_), _) => self.description.tasks.label(self.task(record, sample)),
            (None, Some(cpu)) => format!("CPU {cpu}"),
            (None, None) => "unknown".into(),
        }
    }
}
