//! Shares the count of a task's turn among the names that it had in that turn.

use hashbrown::HashMap;
use perfmon_core::EventId;

use crate::trace::description::Task;

/// For each CPU and event, the running task's names so far and what their samples weigh.
#[derive(Default)]
pub struct Turns(HashMap<(Option<u32>, EventId), Weights>);

/// Tasks, each with what its samples weigh.
type Weights = Vec<(Task, u64)>;

impl Turns {
    pub fn add_sample(&mut self, cpu: Option<u32>, event: EventId, task: Task, weight: u64) {
        let turn = self.0.entry((cpu, event)).or_default();
        match turn.last_mut() {
            Some((last, sum)) if *last == task => *sum = sum.saturating_add(weight),
            Some((last, _)) if last.number != task.number => *turn = vec![(task, weight)],
            _ => turn.push((task, weight)),
        }
    }

    /// Ends a turn as `task`. Each earlier name gets what its samples weigh, and `task` the rest.
    pub fn end(
        &mut self,
        cpu: Option<u32>,
        event: EventId,
        task: Task,
        mut count: u64,
    ) -> Vec<(Task, u64)> {
        let mut shares = self.0.remove(&(cpu, event)).unwrap_or_default();
        shares.retain(|(earlier, _)| earlier.number == task.number && *earlier != task);
        for (_, share) in &mut shares {
            *share = count.min(*share);
            count -= *share;
        }
        shares.push((task, count));
        shares
    }
}
