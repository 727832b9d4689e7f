//! Events and their groups, as the kernel takes them.

use std::collections::BTreeSet;

use perfmon_core::EventId;

use super::Sysfs;
use crate::formats::perf::Attr;
use crate::formats::perf::attr::pmu;

#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    /// Set once all events are known.
    pub key: EventId,
    pub attr: Attr,
    /// The user said at which privilege levels to count, so they are not narrowed to get permission.
    pub levels_given: bool,
    /// A tracepoint's format.
    pub format: Option<Vec<u8>>,
}

impl Event {
    pub fn new(name: impl Into<String>, attr: Attr) -> Self {
        Self { name: name.into(), key: EventId(0), attr, levels_given: false, format: None }
    }

    pub fn is_software(&self) -> bool {
        matches!(self.attr.pmu, pmu::SOFTWARE | pmu::TRACEPOINT)
    }
}

/// Events that are on the counters together. The first is the leader.
#[derive(Clone, Debug)]
pub struct Group {
    pub events: Vec<Event>,
    /// The leader's samples read the others, which take none of their own.
    pub timebase: bool,
    /// The CPUs that its PMU serves, if not all.
    pub cpus: Option<BTreeSet<u32>>,
}

impl Group {
    pub fn of(event: Event) -> Self {
        Self { events: vec![event], timebase: false, cpus: None }
    }
}

/// Numbers the events, and makes a copy of a group for each kind of core where they differ. Copies
/// keep their keys, so that they are one event in the trace.
pub fn place(mut groups: Vec<Group>, sysfs: &Sysfs) -> Vec<Group> {
    (0..)
        .zip(groups.iter_mut().flat_map(|group| &mut group.events))
        .for_each(|(index, event)| event.key = EventId::local(index));
    let cores = sysfs.core_pmus();
    let is_generic =
        |event: &Event| matches!(event.attr.pmu, pmu::HARDWARE | pmu::CACHE | pmu::RAW);
    let copies = |group: Group| {
        if cores.len() < 2 || group.cpus.is_some() || !group.events.iter().any(is_generic) {
            return vec![group];
        }
        let copy = |(core, cpus): &(u32, BTreeSet<u32>)| {
            let mut copy = Group { cpus: Some(cpus.clone()), ..group.clone() };
            for attr in copy.events.iter_mut().map(|event| &mut event.attr) {
                match attr.pmu {
                    pmu::RAW => attr.pmu = *core,
                    pmu::HARDWARE | pmu::CACHE => attr.config |= u64::from(*core) << 32,
                    _ => {}
                }
            }
            copy
        };
        cores.iter().map(copy).collect()
    };
    groups.into_iter().flat_map(copies).collect()
}
