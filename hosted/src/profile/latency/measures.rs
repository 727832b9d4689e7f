//! What tasks do, and what is measured of it.

use hashbrown::HashMap;
use perfmon_core::record::Leave;

use crate::trace::description::{Description, Task};

#[derive(Clone, Copy)]
pub enum Action {
    SwitchIn,
    SwitchOut,
    Leave(Leave),
    Wake,
    Begin { label: u32, number: u32 },
    End { label: u32 },
}

#[derive(Clone, Copy)]
pub struct Step {
    pub owner: Owner,
    /// Who held the owner's number. A wake does not know.
    pub task: Task,
    pub time: u64,
    pub cpu: Option<u32>,
    pub action: Action,
}

/// What spans nest in: a task's number or, where several CPUs may run that at once, one CPU's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub number: Option<u64>,
    pub cpu: Option<u32>,
}

impl Owner {
    pub fn new(number: Option<u64>, cpu: Option<u32>, description: &Description) -> Self {
        let is_idle = |number| {
            description.tasks.is_idle_number(number) || (number == 0 && description.source.is_linux)
        };
        Self { number, cpu: cpu.filter(|_| number.is_none_or(is_idle)) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    Runnable,
    /// With the label of its reason, if it gave one.
    Blocked(Option<u32>),
    /// It left without saying why, and was not woken.
    Waiting,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Blocked(_) => "blocked",
            Self::Waiting => "waiting",
        }
    }

    /// Only a kernel that embeds perfmon gives reasons.
    pub fn reason(self, description: &Description) -> Option<String> {
        let Self::Blocked(label) = self else { return None };
        Some(description.label(label.filter(|_| description.source.is_embedded)?))
    }
}

/// A time for which a task was in one state.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub owner: Owner,
    pub task: Task,
    pub state: State,
    /// The CPU that it ran on, or left.
    pub cpu: Option<u32>,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub owner: Owner,
    pub task: Task,
    pub label: u32,
    pub number: u32,
    /// Where it began.
    pub cpu: Option<u32>,
    pub start: u64,
    pub end: u64,
    /// The places of its two ends among its owner's steps, which may share their times.
    pub order: [usize; 2],
}

pub fn span_name(label: u32, number: u32, description: &Description) -> String {
    format!("{}:{number}", description.label(label))
}

#[derive(Default)]
pub struct Latency {
    pub spans: Vec<Span>,
    pub stretches: Vec<Stretch>,
    /// The ends of spans and the starts of waits whose other end is missing.
    pub unmatched: Vec<Step>,
    /// How many blocked tasks ran again with no wake between.
    pub unwoken: u64,
    /// Whether any task said why it left, or was woken.
    pub has_causes: bool,
    /// The length of each wait, by the CPU and the time at which its task said that it would leave.
    pub waits_by_site: HashMap<(Option<u32>, u64), u64>,
}
