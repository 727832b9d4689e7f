//! A trace's data as views and exports take it.

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use perfmon_core::EventId;
use perfmon_core::record::{Data, Record};

use super::latency::Latency;
use crate::input::Trace;
use crate::trace::description::Description;
use crate::trace::{Damage, Pass, Sink};

pub struct Records {
    pub trace: Trace,
    waits: Option<Waits>,
}

/// The events that say where a task left, and the nanoseconds of each wait by its CPU and time.
struct Waits(Vec<EventId>, HashMap<(Option<u32>, u64), u64>);

impl Records {
    pub fn new(trace: Trace) -> Self {
        Self { trace, waits: None }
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

    pub fn read(&mut self, each: Sink<'_>) -> Result<Option<Damage>> {
        self.trace.read(Pass::Data, &mut |record| match (&record.data, &self.waits) {
            (Data::Sample(sample), Some(Waits(events, waits))) => {
                let length = waits.get(&(record.cpu, record.time));
                let Some(length) = length.filter(|_| events.contains(&sample.event)) else {
                    return Ok(());
                };
                let mut wait = *sample;
                (wait.event, wait.weight) = (EventId::OFF_CPU, *length);
                each(&Record::new(record.cpu, record.time, wait))
            }
            _ => each(record),
        })
    }
}
