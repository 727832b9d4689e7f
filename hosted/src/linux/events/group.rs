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
    /// It is sampled as precisely as the PMU can.
    pub most_precise: bool,
    /// If several PMUs list an event of this name, what it is on each.
    pub codes: Vec<Code>,
    /// A tracepoint's format.
    pub format: Option<Vec<u8>>,
}

/// An event on one PMU.
#[derive(Clone, Debug)]
pub struct Code {
    pub attr: Attr,
    pub cpus: Option<BTreeSet<u32>>,
}

impl Event {
    pub fn new(name: impl Into<String>, attr: Attr) -> Self {
        let (levels_given, most_precise, codes, format) = Default::default();
        Self { name: name.into(), key: EventId(0), attr, levels_given, most_precise, codes, format }
    }

    /// Whether any kind of core can count it.
    fn is_generic(&self) -> bool {
        self.codes.is_empty() && matches!(self.attr.pmu, pmu::HARDWARE | pmu::CACHE | pmu::RAW)
    }

    /// Gives it the code that it has on the PMU numbered `device`.
    fn move_to(&mut self, device: u32, is_core: bool) {
        let (is_generic, attr) = (self.is_generic(), &mut self.attr);
        if let Some(Code { attr: its, .. }) = self.codes.iter().find(|it| it.attr.pmu == device) {
            (attr.pmu, attr.config) = (its.pmu, its.config);
            (attr.config1, attr.config2) = (its.config1, its.config2);
        } else if is_generic && is_core {
            match attr.pmu {
                pmu::RAW => attr.pmu = device,
                _ => attr.config |= u64::from(device) << 32,
            }
        }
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

/// Numbers the events, and makes a copy of a group for each PMU that it has to be opened on. Copies
/// keep their keys, so that they are one event in the trace.
pub fn place(mut groups: Vec<Group>, sysfs: &Sysfs) -> Vec<Group> {
    (0..)
        .zip(groups.iter_mut().flat_map(|group| &mut group.events))
        .for_each(|(index, event)| event.key = EventId::local(index));
    let cores = Some(sysfs.core_pmus()).filter(|cores| cores.len() > 1).unwrap_or_default();
    let copies = |group: Group| {
        let on_cores = cores.iter().map(|(device, cpus)| (*device, Some(cpus.clone())));
        let devices: Vec<_> = match group.events.iter().find(|event| !event.codes.is_empty()) {
            _ if group.cpus.is_some() => on_cores.filter(|(_, cpus)| *cpus == group.cpus).collect(),
            Some(event) => event.codes.iter().map(|it| (it.attr.pmu, it.cpus.clone())).collect(),
            None if group.events.iter().any(Event::is_generic) => on_cores.collect(),
            None => Vec::new(),
        };
        if devices.is_empty() {
            return vec![group];
        }
        let copy = |(device, cpus)| {
            let mut copy = Group { cpus, ..group.clone() };
            let is_core = cores.iter().any(|(core, _)| *core == device);
            copy.events.iter_mut().for_each(|event| event.move_to(device, is_core));
            copy
        };
        devices.into_iter().map(copy).collect()
    };
    groups.into_iter().flat_map(copies).collect()
}
