//! Reads the events' totals, and works out for how much of the time each was on a counter.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use perfmon_core::EventId;
use perfmon_core::record::Total;

use super::events::Event;
use super::groups::{CpuEvents, Groups};
use super::open::Tasks;
use crate::formats::perf::fields::Reading;

/// By event, CPU and task.
type Key = (usize, Option<u32>, i32);

#[derive(Clone, Default)]
pub struct Readings(BTreeMap<Key, Reading>);

fn combine(one: Reading, other: Reading, operation: fn(u64, u64) -> u64) -> Reading {
    let [value, enabled, running, lost] = [
        (one.value, other.value),
        (one.enabled, other.enabled),
        (one.running, other.running),
        (one.lost, other.lost),
    ]
    .map(|(one, other)| operation(one, other));
    Reading { id: 0, value, enabled, running, lost }
}

impl Readings {
    /// Adds what the events of `cpu` read now.
    pub fn add(&mut self, cpu: Option<u32>, events: &CpuEvents) -> Result<()> {
        for opened in &events.opened {
            let sum = self.0.entry((opened.event, cpu, opened.task)).or_default();
            *sum = combine(
                *sum,
                opened.file.read().context("cannot read an event")?,
                u64::saturating_add,
            );
        }
        Ok(())
    }

    /// These, which are of CPUs that have gone offline, with those of every other.
    pub fn with_online(&self, groups: &Groups) -> Result<Self> {
        let mut all = self.clone();
        groups.online.iter().try_for_each(|(cpu, events)| all.add(*cpu, events))?;
        Ok(all)
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let difference = |(key, now): (&Key, &Reading)| {
            (
                *key,
                combine(*now, earlier.0.get(key).copied().unwrap_or_default(), u64::saturating_sub),
            )
        };
        Self(self.0.iter().map(difference).collect())
    }

    /// Each event's total on each CPU.
    pub fn totals(&self, groups: &Groups) -> BTreeMap<(EventId, Option<u32>), Total> {
        let events: Vec<&Event> = groups.events().collect();
        let mut totals = BTreeMap::new();
        // A task's event is enabled while the task runs anywhere, and running only on its own CPU
        // or kind of core. So its share of the counters shows only over all of its copies.
        let mut shares = BTreeMap::<EventId, (BTreeMap<i32, u64>, u64)>::new();
        for (&(event, cpu, task), reading) in &self.0 {
            let key = events[event].key;
            let total = totals.entry((key, cpu)).or_insert(Total::new(key, 0, 0, 0));
            let enabled =
                if events[event].is_software() { reading.running } else { reading.enabled };
            *total = Total::new(
                key,
                total.count + reading.value,
                total.enabled + enabled,
                total.running + reading.running,
            );
            let (longest, running) = shares.entry(key).or_default();
            longest
                .entry(task)
                .and_modify(|longest| *longest = enabled.max(*longest))
                .or_insert(enabled);
            *running += reading.running;
        }
        for total in totals.values_mut().filter(|_| groups.target.tasks != Tasks::All) {
            let (longest, running) = &shares[&total.event];
            let enabled: u64 = longest.values().sum();
            // The copies are not read at one instant, so a shortfall under 1 % is no multiplexing.
            let shared = *running < enabled - enabled / 100 && groups.target.cpus.is_none();
            total.enabled = match running {
                0 => enabled,
                _ if shared => {
                    (u128::from(total.running) * u128::from(enabled) / u128::from(*running)) as u64
                }
                _ => total.running,
            };
        }
        totals
    }
}
