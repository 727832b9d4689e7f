//! Each event's samples and count, over all CPUs and on each.

use std::collections::BTreeMap;

use perfmon_core::{EventId, Flags};

use super::derived::{Ratio, ratios};
use crate::profile::{Profile, Tally};
use crate::trace::description::Description;

pub struct EventRow {
    pub id: EventId,
    pub name: String,
    pub rate: u64,
    pub samples: u64,
    pub count: u64,
    /// The share of the time for which it had a counter, if that is not all of it.
    pub running: Option<f64>,
    /// It is sampled at a rate that the trace does not give, so its count is not known.
    pub rate_unknown: bool,
}

#[derive(Default)]
pub struct CpuRow {
    pub samples: u64,
    /// By the position of the event.
    pub tallies: Vec<Tally>,
    pub counts: Vec<u64>,
}

pub struct Counts {
    pub events: Vec<EventRow>,
    pub cpus: BTreeMap<u32, CpuRow>,
    pub ratios: Vec<Ratio>,
}

impl Counts {
    pub fn new(profile: &Profile, description: &Description) -> Self {
        let ids: indexmap::IndexSet<_> = profile.events(description).into_iter().collect();
        let row = |id: &EventId| {
            let event = description.event(*id);
            EventRow {
                id: *id,
                name: event.name.clone(),
                rate: event.rate,
                samples: 0,
                count: 0,
                running: None,
                rate_unknown: false,
            }
        };
        let mut events: Vec<_> = ids.iter().map(row).collect();
        let mut times = vec![(0.0, 0.0); ids.len()];
        let mut cpus = BTreeMap::<u32, CpuRow>::new();
        for ((id, cpu), cell) in &profile.cells {
            let Some(index) = ids.get_index_of(id) else { continue };
            let event = &mut events[index];
            event.samples += cell.tally.samples;
            event.count = event.count.saturating_add(cell.count());
            event.rate_unknown |=
                description.source.may_lack_rates && event.rate == 0 && cell.tally.samples != 0;
            if let Some(total) = cell.total {
                times[index] =
                    (times[index].0 + total.running as f64, times[index].1 + total.enabled as f64);
            }
            if let Some(row) = cpu.map(|cpu| cpus.entry(cpu).or_default()) {
                row.tallies.resize(ids.len(), Tally::default());
                row.counts.resize(ids.len(), 0);
                (row.tallies[index], row.counts[index]) = (cell.tally, cell.count());
                row.samples += cell.tally.samples;
            }
        }
        for (event, (running, enabled)) in events.iter_mut().zip(times) {
            event.running = (running < enabled).then(|| running / enabled);
        }
        let levels =
            |event: &EventRow| description.event(event.id).flags & (Flags::OS | Flags::USER);
        let named: Vec<_> = events
            .iter()
            .map(|event| (if event.rate_unknown { "" } else { &*event.name }, levels(event)))
            .collect();
        Self { ratios: ratios(&named), events, cpus }
    }

    pub fn totals(&self) -> Vec<u64> {
        self.events.iter().map(|event| event.count).collect()
    }
}
