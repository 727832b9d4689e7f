//! How long spans took, and how long tasks ran and waited. All times are in the trace's ticks.

mod gaps;
mod history;
mod measures;
mod steps;

use anyhow::Result;
use history::History;
pub use measures::{Action, Latency, Owner, Span, State, span_name};
use steps::Steps;

use crate::input::Trace;
use crate::trace::description::Description;

impl Latency {
    pub fn read(trace: &mut Trace, description: &Description) -> Result<Self> {
        let Steps { steps, running, gaps, .. } = Steps::read(trace, description)?;
        let has_causes =
            steps.iter().any(|step| matches!(step.action, Action::Leave(_) | Action::Wake));
        let mut latency = Self { has_causes, ..Self::default() };
        for steps in steps.chunk_by(|one, other| one.owner == other.owner) {
            History::follow(steps, &gaps, &mut latency);
        }
        // An idle task does not wait for anything.
        let is_idle = |owner: Owner| owner.cpu.is_some();
        latency.stretches.retain(|stretch| !is_idle(stretch.owner));
        latency
            .unmatched
            .retain(|step| !is_idle(step.owner) || !matches!(step.action, Action::SwitchOut));
        latency.stretches.extend(running);
        Ok(latency)
    }
}
