//! Follows one task from step to step, and measures what has both of its ends.

use perfmon_core::record::LeaveCause;

use super::gaps::Gaps;
use super::measures::{Action, Latency, Span, State, Step, Stretch};
use crate::trace::description::NameId;

/// Past this depth, the outermost span is taken to have lost its end.
const MAX_OPEN_SPANS: usize = 256;

/// A time off the CPU that has not ended yet.
struct Wait {
    /// The switch away or, for a task that was not seen before, its wake.
    first: Step,
    /// Where the task said that it would leave.
    site: Option<Step>,
    state: State,
    woken: Option<u64>,
}

pub struct History<'a> {
    latency: &'a mut Latency,
    gaps: &'a Gaps,
    last_time: u64,
    /// The CPU that the task is known to run on.
    on_cpu: Option<Option<u32>>,
    /// Why it will leave at the next switch.
    leaving: Option<(Step, Option<State>)>,
    wait: Option<Wait>,
    /// Each with its place among the steps.
    open_spans: Vec<(usize, Step)>,
}

impl<'a> History<'a> {
    pub fn follow(steps: &[Step], gaps: &'a Gaps, latency: &'a mut Latency) {
        let (last_time, on_cpu, leaving, wait, open_spans) = Default::default();
        let mut history = Self { latency, gaps, last_time, on_cpu, leaving, wait, open_spans };
        steps.iter().enumerate().for_each(|(index, step)| history.take(index, *step));
        history.forget();
    }

    /// Whether anything that the task did may be missing before `step`.
    fn is_broken_before(&self, step: &Step) -> bool {
        match (self.on_cpu, step.action) {
            (Some(cpu), Action::Wake) => self.gaps.on_cpu(cpu, self.last_time, step.time),
            (Some(_), Action::SwitchIn) => true,
            (Some(cpu), _) => cpu != step.cpu || self.gaps.on_cpu(cpu, self.last_time, step.time),
            (None, Action::Wake) => self.gaps.on_any_cpu(self.last_time, step.time),
            (None, Action::SwitchIn) => {
                let before = self.wait.as_ref().map(|wait| wait.first.task);
                let is_another = before.is_some_and(|task| {
                    task.number.is_some() && task != step.task && task.name != Some(NameId::UNKNOWN)
                });
                is_another || self.gaps.on_any_cpu(self.last_time, step.time)
            }
            (None, _) => true,
        }
    }

    /// Counts all that is open as having lost its end.
    fn forget(&mut self) {
        for (_, step) in self.open_spans.drain(..) {
            self.latency.unmatched.push(step);
        }
        self.latency.unmatched.extend(self.wait.take().map(|wait| wait.first));
        (self.on_cpu, self.leaving) = (None, None);
    }

    fn take(&mut self, index: usize, step: Step) {
        if self.is_broken_before(&step) {
            self.forget();
        }
        self.last_time = step.time;
        if !matches!(step.action, Action::Wake) {
            self.on_cpu = Some(step.cpu);
        }
        match step.action {
            Action::Begin { .. } => {
                if self.open_spans.len() == MAX_OPEN_SPANS {
                    self.latency.unmatched.push(self.open_spans.remove(0).1);
                }
                self.open_spans.push((index, step));
            }
            Action::End { label } => self.end_span(index, step, label),
            Action::Leave(leave) => {
                let state = match leave.cause {
                    LeaveCause::Runnable => Some(State::Runnable),
                    LeaveCause::Blocked => Some(State::Blocked(Some(leave.reason))),
                    LeaveCause::Exited => None,
                    _ => Some(State::Waiting),
                };
                self.leaving = Some((step, state));
            }
            Action::SwitchOut => {
                let (site, state) = self.leaving.take().unzip();
                match state.unwrap_or(Some(State::Waiting)) {
                    Some(state) => self.wait = Some(Wait { first: step, site, state, woken: None }),
                    None => self.forget(),
                }
                self.on_cpu = None;
            }
            Action::Wake => self.wake(step),
            Action::SwitchIn => {
                self.wait.take().into_iter().for_each(|wait| self.end_wait(wait, step))
            }
        }
    }

    fn wake(&mut self, step: Step) {
        match (&mut self.wait, &mut self.leaving) {
            (Some(wait), _) if wait.state == State::Runnable => {}
            (Some(wait), _) => _ = wait.woken.get_or_insert(step.time),
            // It is woken before it has left.
            (None, Some((_, Some(state)))) => *state = State::Runnable,
            (None, _) if self.on_cpu.is_some() => {}
            (None, _) => {
                self.wait =
                    Some(Wait { first: step, site: None, state: State::Runnable, woken: None })
            }
        }
    }

    fn end_wait(&mut self, wait: Wait, last: Step) {
        let Step { owner, task, time: end, .. } = last;
        let stretch = Stretch {
            owner,
            task,
            state: wait.state,
            cpu: wait.first.cpu,
            start: wait.first.time,
            end,
        };
        match (wait.woken, wait.state) {
            (Some(woken), state) => {
                // Only a blocked task is woken.
                let state = if state == State::Waiting { State::Blocked(None) } else { state };
                self.latency.stretches.push(Stretch { state, end: woken, ..stretch });
                self.latency.stretches.push(Stretch {
                    state: State::Runnable,
                    start: woken,
                    ..stretch
                });
            }
            (None, state) => {
                self.latency.unwoken += u64::from(matches!(state, State::Blocked(_)));
                self.latency.stretches.push(stretch);
            }
        }
        if let Some(site) = wait.site {
            self.latency.waits_by_site.insert((site.cpu, site.time), end - stretch.start);
        }
    }

    fn end_span(&mut self, index: usize, end: Step, wanted: u32) {
        let number_of = |step: &Step| match step.action {
            Action::Begin { label, number } if label == wanted => Some(number),
            _ => None,
        };
        let mut open = self.open_spans.iter().enumerate().rev();
        let Some((depth, number)) =
            open.find_map(|(depth, (_, step))| Some((depth, number_of(step)?)))
        else {
            return self.latency.unmatched.push(end);
        };
        let (first, Step { owner, task, cpu, time: start, .. }) = self.open_spans[depth];
        self.latency.unmatched.extend(self.open_spans.drain(depth..).skip(1).map(|(_, step)| step));
        let (label, end, order) = (wanted, end.time, [first, index]);
        self.latency.spans.push(Span { owner, task, label, number, cpu, start, end, order });
    }
}
