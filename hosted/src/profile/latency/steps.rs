//! Gathers from all CPUs what each task did. A CPU's records come in order, but the CPUs do not.

use anyhow::Result;
use hashbrown::HashMap;
use perfmon_core::record::{Data, Record};

use super::gaps::Gaps;
use super::measures::{Action, Owner, State, Step, Stretch};
use crate::formats::stream::Stream;
use crate::input::Trace;
use crate::trace::Pass;
use crate::trace::description::{Description, Moment, NameId, Task};

/// What a CPU runs.
#[derive(Default)]
struct Turn {
    number: Option<u64>,
    /// Since when it has run, if that is known and not yet among the stretches.
    since: Option<u64>,
    /// Who it was last known to be.
    task: Task,
    epoch: u64,
    /// Its steps. Spans do not say whose they are, and after a gap only a later record does.
    steps: Vec<(u64, Action)>,
}

pub struct Steps<'a> {
    description: &'a Description,
    turns: HashMap<Option<u32>, Turn>,
    pub steps: Vec<Step>,
    pub running: Vec<Stretch>,
    pub gaps: Gaps,
}

impl<'a> Steps<'a> {
    /// The steps come back by owner, and each owner's in time order.
    pub fn read(trace: &mut Trace, description: &'a Description) -> Result<Self> {
        let first_turn = |(cpu, time): (&u32, &u64)| {
            (Some(*cpu), Turn { since: Some(*time), ..Turn::default() })
        };
        let turns = description.cpus_started.iter().map(first_turn).collect();
        let (steps, running, gaps) = (Vec::new(), Vec::new(), Gaps::new(description));
        let mut this = Self { description, turns, steps, running, gaps };
        let damage = trace.read(Pass::Data, &mut |record| {
            this.add(record);
            Ok(())
        })?;
        this.turns.keys().copied().collect::<Vec<_>>().into_iter().for_each(|cpu| this.flush(cpu));
        if damage.is_some() && description.source.is_embedded && trace.source::<Stream>().is_none()
        {
            this.gaps.cover_all();
        }
        this.gaps.finish(description);
        this.steps.sort_by_key(|step| (step.owner, step.time));
        Ok(this)
    }

    fn add(&mut self, record: &Record<'_>) {
        let Record { cpu, time, .. } = *record;
        if self.gaps.add(record, self.description) {
            self.flush(cpu);
            self.turns.remove(&cpu);
        }
        let turn = self.turns.entry(cpu).or_default();
        match record.data {
            Data::SpanBegin(span) => {
                turn.steps.push((time, Action::Begin { label: span.label, number: span.number }))
            }
            Data::SpanEnd(span) => turn.steps.push((time, Action::End { label: span.label })),
            Data::Leave(leave) => turn.steps.push((time, Action::Leave(leave))),
            Data::Wake(wake) => {
                let (owner, task) =
                    (Owner::new(Some(wake.task), cpu, self.description), Task::default());
                self.steps.push(Step { owner, task, time, cpu, action: Action::Wake });
            }
            Data::Sample(sample) if self.description.source.is_embedded => {
                (turn.number, turn.epoch) = (sample.task, sample.epoch)
            }
            Data::TaskCount(count) => {
                (turn.number, turn.epoch) = (count.task, count.epoch);
                self.ran_until(cpu, time);
            }
            // Linux tells of a switch twice where its tracepoint is recorded too.
            Data::Switch(switch)
                if turn.number.is_some()
                    && switch.to == turn.number
                    && switch.from != switch.to =>
            {
                turn.steps.retain(|(_, action)| !matches!(action, Action::Leave(_)));
            }
            Data::Switch(switch) => self.switch(cpu, time, switch.from, switch.to),
            _ => {}
        }
    }

    fn switch(&mut self, cpu: Option<u32>, time: u64, from: Option<u64>, to: Option<u64>) {
        let turn = self.turns.entry(cpu).or_default();
        if turn.number.is_some() && turn.number != from {
            // Nothing says when the task before has left.
            self.flush(cpu);
            self.turns.remove(&cpu);
        }
        let turn = self.turns.entry(cpu).or_default();
        turn.number = from;
        turn.steps.extend(from.map(|_| (time, Action::SwitchOut)));
        self.ran_until(cpu, time);
        let turn = self.turns.entry(cpu).or_default();
        let task = self.description.tasks.at(to, Moment { time, epoch: turn.epoch });
        (turn.number, turn.task) = (to, task);
        turn.steps.extend(to.map(|_| (time, Action::SwitchIn)));
        self.flush(cpu);
    }

    fn ran_until(&mut self, cpu: Option<u32>, end: u64) {
        let turn = self.turns.entry(cpu).or_default();
        let task = self.description.tasks.at(turn.number, Moment { time: end, epoch: turn.epoch });
        // A task that has ended has lost its name by the time that it leaves the CPU.
        if task.name != Some(NameId::UNKNOWN) || turn.task.number != task.number {
            turn.task = task;
        }
        if let Some(start) =
            turn.since.replace(end).filter(|start| *start < end && task.number.is_some())
        {
            let owner = Owner::new(task.number, cpu, self.description);
            self.running.push(Stretch {
                owner,
                task: turn.task,
                state: State::Running,
                cpu,
                start,
                end,
            });
        }
        self.flush(cpu);
    }

    fn flush(&mut self, cpu: Option<u32>) {
        let turn = self.turns.entry(cpu).or_default();
        let owner = Owner::new(turn.number, cpu, self.description);
        for (time, action) in turn.steps.drain(..) {
            let task = match turn.task.number == turn.number {
                true => turn.task,
                false => self.description.tasks.at(turn.number, Moment { time, epoch: turn.epoch }),
            };
            self.steps.push(Step { owner, task, time, cpu, action });
        }
    }
}
