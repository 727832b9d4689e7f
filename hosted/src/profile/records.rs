//! A trace's data as views and exports take it.

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;
use perfmon_core::EventId;
use perfmon_core::record::{Data, Record};

use super::latency::Latency;
use super::runs::{Detail, Piece, Runs};
use crate::input::Trace;
use crate::symbols::{Origin, Symbolizer};
use crate::trace::description::{Description, Moment};
use crate::trace::{Damage, Pass};

/// Readers of JSON hold no larger count exactly, and sums of samples cannot overflow.
const MAX_COUNT: u64 = 1 << 52;

pub struct Records {
    pub trace: Trace,
    pub detail: Detail,
    runs: Runs,
    waits: Option<Waits>,
}

/// The events that say where a task left, and the nanoseconds of each wait by its CPU and time.
struct Waits(Vec<EventId>, HashMap<(Option<u32>, u64), u64>);

impl Records {
    pub fn new(trace: Trace, detail: Detail) -> Self {
        Self { trace, detail, runs: Runs::new(detail), waits: None }
    }

    /// From now on the only samples are one for each wait with a place, which weighs its nanoseconds.
    pub fn weigh_waits(&mut self, latency: &Latency, description: &Description) -> Result<()> {
        let events = description.events.keys().copied().chain([EventId::OFF_CPU]);
        let events: Vec<_> = events.filter(|id| description.marks_leaving(*id)).collect();
        let mut waits = latency.waits_by_site.clone();
        waits.values_mut().for_each(|ticks| *ticks = description.nanoseconds(*ticks));
        ensure!(
            !waits.is_empty() && (description.source.is_embedded || events.len() > 1),
            "the trace has no whole wait with a place; a kernel gives that with leave_cpu, and on \
             Linux record with -a -g -e sched:sched_switch"
        );
        self.waits = Some(Waits(events, waits));
        Ok(())
    }

    /// Calls `each` with `user` and every record. A counted run comes as a sample for each of its
    /// pieces, whose PC only stands in for the piece's own.
    pub fn read<U: AsMut<Symbolizer>>(
        &mut self,
        user: &mut U,
        mut each: impl FnMut(&mut U, &Record<'_>, Option<Piece<'_>>) -> Result<()>,
    ) -> Result<Option<Damage>> {
        let description = user.as_mut().description();
        let (sees_masks, mut room) = (description.masks_unseen().is_none(), MAX_COUNT);
        // A slice has long series of samples in one address space.
        let mut last_layout = None;
        self.trace.read(Pass::Data, &mut |record| match (&record.data, &self.waits) {
            (Data::Sample(sample), Some(Waits(events, waits))) => {
                let length = waits.get(&(record.cpu, record.time));
                let Some(length) = length.filter(|_| events.contains(&sample.event)) else {
                    return Ok(());
                };
                let mut wait = *sample;
                (wait.event, wait.weight) = (EventId::OFF_CPU, *length);
                each(user, &Record::new(record.cpu, record.time, wait), None)
            }
            (Data::Sample(sample), None) if description.source.is_exact => {
                room = room
                    .checked_sub(sample.weight)
                    .context("the trace counts over 2^52 events, the limit")?;
                let Some(pc) = sample.pc else { return each(user, record, None) };
                let key = (sample.space, record.time, sample.epoch);
                let layout = match last_layout {
                    Some((last, layout)) if last == key => layout,
                    _ => description.spaces.layout(sample.space, Moment::of(record)),
                };
                last_layout = Some((key, layout));
                let origin = Origin { layout, privilege: sample.privilege };
                self.runs.split(origin, pc, sample, user.as_mut())?.try_for_each(|(pc, piece)| {
                    let mut part = *sample;
                    (part.pc, part.payload) = (Some(pc), &[]);
                    part.weight = piece.times * piece.run.sizes.len() as u64;
                    part.masked &= sees_masks;
                    each(user, &Record::new(record.cpu, record.time, part), Some(piece))
                })
            }
            _ => each(user, record, None),
        })
    }
}
