//! Turns any trace into Fuchsia's buffers, with its six record types alone.
//!
//! They have no place for stacks, tasks or loss. What heavier and lost samples counted goes into
//! each buffer's final counts, so the totals are kept.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use perfmon_core::EventId;
use perfmon_core::buffer::build::{self, Builder};
use perfmon_core::buffer::{MAX_PAGES, PAGE_SIZE};
use perfmon_core::record::{Count, Data, Record, Sample, Value};

use crate::formats::fuchsia::events::{self, GROUPS, MODEL};
use crate::formats::fuchsia::session::{Bytes, SessionFile, Stored, buffer_path};
use crate::formats::fuchsia::spec::{EXPORTED, FLAG_NAMES, Spec, SpecEvent};
use crate::os::files::with_suffix;
use crate::os::output::Batch;
use crate::trace::description::Description;
use crate::trace::{Damage, Sink};

const MAX_BRANCHES: usize = 32;
const MAX_CPUS: u32 = 4096;

#[derive(Default)]
struct CpuBuffer {
    records: Builder<Vec<u8>>,
    time: u64,
    full: bool,
    counts: BTreeMap<EventId, Tally>,
}

#[derive(Default)]
struct Tally {
    /// What a reader will add up from the records so far.
    covered: u64,
    seen: u64,
    total: Option<u64>,
}

impl CpuBuffer {
    fn put<'a>(&mut self, data: impl Into<Data<'a>>) {
        self.records.push(&Record::new(None, self.time, data), 1);
    }

    fn put_sample(&mut self, id: EventId, sample: &Sample<'_>) {
        let mut plain = Sample::default();
        (plain.event, plain.weight, plain.pc, plain.space) = (id, 1, sample.pc, sample.space);
        plain.branches = &sample.branches[..sample.branches.len().min(MAX_BRANCHES)];
        self.put(plain);
    }

    fn finish(mut self, description: &Description) -> Vec<u8> {
        let rest = |(id, tally): (&EventId, &Tally)| {
            Count::new(*id, tally.total.unwrap_or(tally.seen).saturating_sub(tally.covered))
        };
        let last_counts: Vec<_> =
            self.counts.iter().map(rest).filter(|count| count.count != 0).collect();
        if !last_counts.is_empty() {
            self.records.begin_group(self.time);
        }
        last_counts.into_iter().for_each(|count| self.put(count));
        let records = self.records.bytes;
        let header =
            build::header(description.arch, self.full, description.ticks_per_second, records.len());
        [header.as_flattened(), &records].concat()
    }
}

/// Ids as Fuchsia has them. Events that it does not number become model events.
struct Ids<'a> {
    description: &'a Description,
    exported: BTreeMap<EventId, EventId>,
    spec: Vec<SpecEvent>,
    models: u16,
}

impl Ids<'_> {
    fn of(&mut self, id: EventId) -> EventId {
        if let Some(exported) = self.exported.get(&id) {
            return *exported;
        }
        let event = self.description.event(id);
        let (exported, event_name) = match events::name(self.description.arch, id) {
            Some(name) => (id, events::spelling_in_specs(name).into()),
            None => {
                self.models += 1;
                (events::id(MODEL, self.models & 0x7ff), event.name.clone())
            }
        };
        let flags = FLAG_NAMES.iter().filter(|(_, flag)| event.flags.contains(*flag));
        self.spec.push(SpecEvent {
            group_name: GROUPS[usize::from(events::split(exported).0)].into(),
            event_name,
            rate: event.rate,
            flags: flags.map(|(name, _)| (*name).into()).collect(),
        });
        *self.exported.entry(id).or_insert(exported)
    }

    fn add(&mut self, buffer: &mut CpuBuffer, record: &Record<'_>) {
        buffer.time = record.time;
        match record.data {
            Data::Sample(sample) => {
                let id = self.of(sample.event);
                buffer.put_sample(id, &sample);
                let tally = buffer.counts.entry(id).or_default();
                tally.covered =
                    tally.covered.saturating_add(self.description.rate(sample.event).max(1));
                tally.seen = tally.seen.saturating_add(sample.weight);
            }
            Data::Count(count) => {
                let id = self.of(count.event);
                buffer.put(Count::new(id, count.count));
                let tally = buffer.counts.entry(id).or_default();
                tally.covered = tally.covered.saturating_add(count.count);
                tally.seen = tally.seen.saturating_add(count.count);
            }
            Data::Value(value) => buffer.put(Value::new(self.of(value.event), value.value)),
            Data::Total(total) => {
                buffer.counts.entry(self.of(total.event)).or_default().total =
                    Some(total.estimate())
            }
            Data::Loss(_) => buffer.full = true,
            _ => {}
        }
    }
}

pub struct Converted {
    pub(super) buffers: Vec<Stored>,
    spec: Spec,
}

impl Converted {
    pub fn new(
        description: &Description,
        read: impl FnOnce(Sink<'_>) -> Result<Option<Damage>>,
    ) -> Result<(Self, Option<Damage>)> {
        ensure!(
            !description.source.is_exact,
            "the format cpuperf has no weights, so it cannot hold a counted trace; export to perf or pprof"
        );
        let mut ids = Ids { description, exported: BTreeMap::new(), spec: Vec::new(), models: 0 };
        let mut cpus = vec![CpuBuffer::default()];
        let damage = read(&mut |record| {
            let cpu = record.cpu.unwrap_or(0);
            ensure!(
                cpu < MAX_CPUS,
                "CPU {cpu} is over the limit of {MAX_CPUS} for Fuchsia's format"
            );
            cpus.resize_with(cpus.len().max(cpu as usize + 1), CpuBuffer::default);
            let buffer = &mut cpus[cpu as usize];
            ids.add(buffer, record);
            ensure!(
                buffer.records.bytes.len() < (MAX_PAGES - 1) * PAGE_SIZE,
                "CPU {cpu} has more than Fuchsia's 256 MiB"
            );
            Ok(())
        })?;
        let stored = |(cpu, buffer): (u32, CpuBuffer)| Stored {
            iteration: 0,
            cpu,
            bytes: Bytes::Held(buffer.finish(description)),
        };
        let spec = Spec { config_name: EXPORTED.into(), events: ids.spec };
        Ok((Self { buffers: (0..).zip(cpus).map(stored).collect(), spec }, damage))
    }

    /// Writes the session to `path`, and its buffers and spec beside it.
    pub fn save(&self, path: &Path) -> Result<()> {
        let prefix = if path.extension().is_some_and(|end| end == "cpsession") {
            path.with_extension("")
        } else {
            path.into()
        };
        let mut files = Batch::beside(path)?;
        let mut write =
            |path: &Path, bytes: &[u8]| files.add(path, |out| Ok(out.write_all(bytes)?));
        for stored in &self.buffers {
            if let Bytes::Held(bytes) = &stored.bytes {
                write(&buffer_path(&prefix, 0, stored.cpu), bytes)?;
            }
        }
        if !self.spec.events.is_empty() {
            write(&with_suffix(&prefix, ".cpspec"), &serde_json::to_vec_pretty(&self.spec)?)?;
        }
        let name = prefix.file_name().and_then(|name| name.to_str());
        let session = SessionFile {
            config_name: EXPORTED.into(),
            num_iterations: 1,
            num_traces: self.buffers.len() as u32,
            output_path_prefix: name.context("a session needs a file name in UTF-8")?.into(),
            ..SessionFile::default()
        };
        write(path, &serde_json::to_vec(&session)?)?;
        files.commit()
    }
}
