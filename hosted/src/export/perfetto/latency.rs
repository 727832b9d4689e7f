//! Spans and the states of tasks, as slices on tracks of each task's own.

use anyhow::Result;

use super::{Timeline, TrackKey, proto};
use crate::profile::Filter;
use crate::profile::latency::{Latency, Owner, span_name};
use crate::trace::description::Task;

impl Timeline<'_> {
    pub(super) fn add_latency(&mut self, latency: &Latency, filter: &Filter) -> Result<()> {
        let description = self.description;
        let spans = latency.spans.iter().filter(|span| {
            filter.accepts_start(span.task, span.cpu, span.start)
                && filter.accepts_span(span.label, span.number)
        });
        // Perfetto keeps the order of events that have one time, and that decides how they nest.
        let mut ends: Vec<_> = spans.flat_map(|span| [(span, 0), (span, 1)]).collect();
        ends.sort_by_key(|(span, end)| (span.owner, span.order[*end]));
        for (span, end) in ends {
            let name = (end == 0).then(|| span_name(span.label, span.number, description));
            self.put_end(span.owner, span.task, "spans", [span.start, span.end][end], name)?;
        }

        let mut stretches: Vec<_> =
            latency.stretches.iter().filter(|_| latency.has_causes).collect();
        stretches.retain(|stretch| filter.accepts_start(stretch.task, stretch.cpu, stretch.start));
        stretches.sort_by_key(|stretch| (stretch.start, stretch.end));
        for stretch in stretches {
            let state = stretch.state.name();
            let name = stretch
                .state
                .reason(description)
                .map_or(state.into(), |on| format!("{state} on {on}"));
            self.put_end(stretch.owner, stretch.task, "state", stretch.start, Some(name))?;
            self.put_end(stretch.owner, stretch.task, "state", stretch.end, None)?;
        }
        Ok(())
    }

    /// Begins a slice that has this `name`, or else ends one.
    fn put_end(
        &mut self,
        owner: Owner,
        task: Task,
        what: &str,
        time: u64,
        name: Option<String>,
    ) -> Result<()> {
        let description = self.description;
        let number = owner.number.map(|number| format!(" [{number}]")).unwrap_or_default();
        let cpu = owner.cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
        self.time = description.nanoseconds(time).min(i64::MAX as u64);
        let track = self.track(TrackKey::Slices(format!(
            "{}{number}{cpu} {what}",
            description.tasks.label(task)
        )))?;
        self.put_event(
            if name.is_some() { proto::SLICE_BEGIN } else { proto::SLICE_END },
            track,
            name,
            None,
        )
    }
}
