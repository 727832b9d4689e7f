//! What a trace says about itself: its source, events, names and mappings.

mod spaces;
mod timeline;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use perfmon_core::record::{Arch, BufferMode, Data, Record, SourceKind};
use perfmon_core::{EventId, Flags};
pub use spaces::{Layout, Mapping, Spaces};
use timeline::Timelines;

use crate::text::clean;

#[derive(Clone)]
pub struct Event {
    pub name: String,
    pub rate: u64,
    pub flags: Flags,
}

#[derive(Clone)]
pub struct KernelSymbol {
    pub start: u64,
    /// 0 if it reaches to the next.
    pub len: u64,
    pub name: Vec<u8>,
}

/// An index into a description's task names.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NameId(pub u32);

#[derive(Default)]
pub struct Description {
    pub arch: Arch,
    /// CPUs may differ, where some have no PMU.
    pub sources: BTreeSet<SourceKind>,
    pub ticks_per_second: u64,
    pub buffer_mode: BufferMode,
    pub started: Option<u64>,
    pub events: IndexMap<EventId, Event>,
    pub kernel_bias: u64,
    pub kernel_build_id: Vec<u8>,
    pub kernel_symbols: Vec<KernelSymbol>,
    pub attributes: BTreeMap<String, Vec<u8>>,
    pub spaces: Spaces,
    names: IndexSet<String>,
    task_names: Timelines<NameId>,
}

impl Description {
    /// An event that the trace does not describe is named by its id.
    pub fn event(&self, id: EventId) -> Cow<'_, Event> {
        let unknown =
            || Cow::Owned(Event { name: format!("{:#x}", id.0), rate: 0, flags: Flags::empty() });
        self.events.get(&id).map_or_else(unknown, Cow::Borrowed)
    }

    pub fn rate(&self, id: EventId) -> u64 {
        self.events.get(&id).map_or(0, |event| event.rate)
    }

    pub fn task_name_id(&self, task: Option<u64>, time: u64) -> Option<NameId> {
        self.task_names.at(task?, time)
    }

    /// Since when `task` has had its name at `time`.
    pub fn named_since(&self, task: u64, time: u64) -> u64 {
        self.task_names.entry_at(task, time).map_or(0, |(since, _)| since)
    }

    pub fn name(&self, id: NameId) -> &str {
        &self.names[id.0 as usize]
    }

    /// The task's name at `time`, or else its number.
    pub fn task_label(&self, task: u64, time: u64) -> Cow<'_, str> {
        self.task_name_id(Some(task), time)
            .map_or_else(|| format!("task {task}").into(), |id| self.name(id).into())
    }

    /// Whether the trace is of a Linux system, so that its paths may be files here.
    pub fn is_from_linux(&self) -> bool {
        self.sources.contains(&SourceKind::Linux) || self.sources.contains(&SourceKind::Gator)
    }

    /// Where the clock's rate is not known, a tick counts as a nanosecond.
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        let nanoseconds =
            (u128::from(ticks) * 1_000_000_000).checked_div(self.ticks_per_second.into());
        nanoseconds.map_or(ticks, |wide| wide.try_into().unwrap_or(u64::MAX))
    }
}

/// What changes with time. Each CPU reports its own, so they are sorted before they are applied.
enum Change {
    Map { space: Option<u64>, mapping: Mapping },
    Name { task: u64, name: NameId },
    Fork(perfmon_core::record::Fork),
    Exec { space: u64 },
}

#[derive(Default)]
pub struct Builder {
    description: Description,
    changes: Vec<(u64, Change)>,
}

impl Builder {
    pub fn add(&mut self, record: &Record<'_>) {
        let known = &mut self.description;
        let mut change = |change| self.changes.push((record.time, change));
        match record.data {
            Data::Properties(properties) => {
                known.arch = properties.arch;
                known.sources.insert(properties.source);
            }
            Data::Setup(setup) => {
                (known.ticks_per_second, known.buffer_mode) =
                    (setup.ticks_per_second, setup.buffer_mode);
                // An imported file may not say when it began.
                known.started = known
                    .started
                    .into_iter()
                    .chain(Some(record.time).filter(|time| *time != 0))
                    .min();
            }
            Data::EventInfo(event) => {
                known.events.insert(
                    event.id,
                    Event { name: clean(event.name), rate: event.rate, flags: event.flags },
                );
            }
            Data::Kernel(kernel) => {
                (known.kernel_bias, known.kernel_build_id) =
                    (kernel.load_bias, kernel.build_id.into())
            }
            Data::Symbol(symbol) => known.kernel_symbols.push(KernelSymbol {
                start: symbol.start,
                len: symbol.len,
                name: symbol.name.into(),
            }),
            Data::Attribute(attribute) => {
                _ = known.attributes.insert(clean(attribute.key), attribute.text.into())
            }
            Data::Image(image) => {
                change(Change::Map { space: image.space, mapping: known.spaces.mapping_of(&image) })
            }
            Data::TaskName(named) if !named.name.is_empty() => {
                let name = NameId(known.names.insert_full(clean(named.name)).0 as u32);
                change(Change::Name { task: named.task, name });
            }
            Data::Fork(fork) => change(Change::Fork(fork)),
            Data::Exec(exec) => change(Change::Exec { space: exec.space }),
            _ => {}
        }
    }

    pub fn finish(mut self) -> Description {
        let Description { spaces, task_names, .. } = &mut self.description;
        self.changes.sort_by_key(|(time, _)| *time);
        for (time, change) in self.changes {
            match change {
                Change::Map { space, mapping } => spaces.map(space, time, mapping),
                Change::Name { task, name } => task_names.set(task, time, name),
                Change::Exec { space } => spaces.clear(space, time),
                Change::Fork(fork) => {
                    if let Some(name) = task_names.at(fork.parent_task, time) {
                        task_names.set(fork.task, time, name);
                    }
                    if fork.space != fork.parent_space {
                        spaces.fork(fork.parent_space, fork.space, time);
                    }
                }
            }
        }
        self.description
    }
}
