//! Process and thread numbers, for formats that know only Linux's.

use indexmap::IndexSet;
use perfmon_core::record::{Record, Sample};

use crate::trace::description::Description;

/// A kernel's address spaces and tasks are any 64-bit numbers, so they are numbered afresh.
pub struct Threads<'a> {
    description: &'a Description,
    numbered: IndexSet<(u64, Member)>,
}

/// What is numbered within an address space.
#[derive(PartialEq, Eq, Hash)]
enum Member {
    Process,
    Task(u64),
    /// Stands in for the thread where the kernel reports no tasks.
    Cpu(Option<u32>),
}

impl<'a> Threads<'a> {
    pub fn new(description: &'a Description) -> Self {
        Self { description, numbered: IndexSet::new() }
    }

    pub fn ids(&mut self, cpu: Option<u32>, sample: &Sample<'_>) -> (u32, u32) {
        if self.description.is_from_linux() {
            return (sample.space as u32, sample.task.map_or(u32::MAX, |task| task as u32));
        }
        let mut number = |thread| self.numbered.insert_full((sample.space, thread)).0 as u32 + 1;
        (number(Member::Process), number(sample.task.map_or(Member::Cpu(cpu), Member::Task)))
    }

    pub fn name(&self, record: &Record<'_>, sample: &Sample<'_>) -> String {
        match (sample.task, record.cpu) {
            (Some(task), _) => self.description.task_label(task, record.time).into(),
            (None, Some(cpu)) => format!("CPU {cpu}"),
            (None, None) => "unknown".into(),
        }
    }
}
