//! Reads Fuchsia's buffers, alone or as the session that names them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use perfmon_core::buffer::{Buffer, MAX_PAGES, PAGE_SIZE, RawRecord};
use perfmon_core::record::{
    Arch, BufferMode, Data, EventInfo, Loss, LossCause, Properties, Record, Setup, SourceKind,
};
use perfmon_core::{EventId, Flags};
use serde::{Deserialize, Serialize};

use super::events::{self, GROUPS, IdScheme};
use super::spec::{self, Configured, Spec};
use crate::os::files::{folder_of, read_limited, with_suffix};
use crate::os::inputs::{open_regular, protect};
use crate::trace::{Damage, Pass, Sink, Source};

const MAX_BUFFER: u64 = (MAX_PAGES * PAGE_SIZE) as u64;
const MAX_TRACES: u64 = 1 << 16;

/// A `.cpsession` file.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SessionFile {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub config_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model_name: String,
    pub num_iterations: u32,
    pub num_traces: u32,
    pub output_path_prefix: String,
}

/// Fuchsia's buffers have no magic number, but few files have this header.
pub fn is_buffer(head: &[u8]) -> bool {
    matches!(head, [0, 0, 0..=2, 0, 0..=1, 0, 0, 0, ..]) && Buffer::from_fuchsia(0, head).is_ok()
}

pub fn is_session(head: &[u8]) -> bool {
    let Ok(serde_json::Value::Object(keys)) = serde_json::from_slice(head) else { return false };
    !keys.contains_key("events")
        && ["num_traces", "output_path_prefix"].iter().any(|key| keys.contains_key(*key))
}

pub fn buffer_path(prefix: &Path, iteration: u32, cpu: u32) -> PathBuf {
    with_suffix(prefix, &format!(".{iteration}.{cpu}.cpuperf"))
}

/// What the files leave open.
pub struct Choices {
    /// The one iteration to read, from 1.
    pub run: Option<u32>,
    pub spec: Option<PathBuf>,
    pub event_ids: Option<IdScheme>,
}

pub enum Bytes {
    Held(Vec<u8>),
    /// Read when needed, so that memory holds one buffer at a time.
    File(PathBuf),
}

pub struct Stored {
    pub iteration: u32,
    pub cpu: u32,
    pub bytes: Bytes,
}

pub struct Session {
    pub buffers: Vec<Stored>,
    arch: Arch,
    ticks_per_second: u64,
    scheme: IdScheme,
    /// In the order of the spec, after any that it does not have.
    events: IndexMap<EventId, Configured>,
}

impl Stored {
    /// Calls `read` with the buffer, or notes why there is none.
    pub fn with_buffer(
        &self,
        damage: &mut Damage,
        read: impl FnOnce(Buffer<'_>, &mut Damage) -> Result<()>,
    ) -> Result<()> {
        let loaded;
        let bytes = match &self.bytes {
            Bytes::Held(bytes) => bytes,
            Bytes::File(path) => {
                match open_regular(path).and_then(|file| read_limited(&file, MAX_BUFFER)) {
                    Ok(bytes) => {
                        loaded = bytes;
                        &loaded
                    }
                    Err(error) => {
                        damage.add(format_args!("{}: {error}", path.display()));
                        return Ok(());
                    }
                }
            }
        };
        match Buffer::from_fuchsia(self.cpu, bytes) {
            Ok(buffer) => return read(buffer, damage),
            Err(error) => self.note(damage, error),
        }
        Ok(())
    }

    pub fn note(&self, damage: &mut Damage, error: impl std::fmt::Display) {
        damage.add(format_args!(
            "the buffer of CPU {} in iteration {} is {error}",
            self.cpu, self.iteration
        ));
    }
}

impl Session {
    /// One buffer. Its CPU is known only from the name that `cpuperf` gave it.
    pub fn of_buffer(
        path: &Path,
        file: &File,
        choices: &Choices,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let cpu = name
            .strip_suffix(".cpuperf")
            .and_then(|stem| stem.rsplit_once('.')?.1.parse::<u16>().ok());
        let bytes = Bytes::Held(read_limited(file, MAX_BUFFER)?);
        Self::new(
            vec![Stored { iteration: 0, cpu: cpu.unwrap_or(0).into(), bytes }],
            None,
            choices,
            notices,
        )
    }

    pub fn open(
        path: &Path,
        text: &[u8],
        choices: &Choices,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let file: SessionFile =
            serde_json::from_slice(text).context("it is a malformed .cpsession")?;
        let (iterations, cpus) = (file.num_iterations.max(1), file.num_traces.max(1));
        ensure!(
            u64::from(iterations) * u64::from(cpus) <= MAX_TRACES,
            "it names over {MAX_TRACES} buffers, the limit"
        );
        let chosen = match choices.run {
            Some(run) if run > iterations => bail!("there is no run {run}: it has {iterations}"),
            Some(run) => run - 1..run,
            None => 0..iterations,
        };
        // The prefix is a path on the machine that was traced; its files lie beside the session.
        let name =
            Path::new(&file.output_path_prefix).file_name().context("it names no trace files")?;
        let prefix = folder_of(path).join(name);
        for iteration in 0..iterations {
            (0..cpus).for_each(|cpu| protect(&buffer_path(&prefix, iteration, cpu)));
        }
        protect(&with_suffix(&prefix, ".cpspec"));
        let stored = |iteration, cpu| Stored {
            iteration,
            cpu,
            bytes: Bytes::File(buffer_path(&prefix, iteration, cpu)),
        };
        let buffers = chosen.flat_map(|iteration| (0..cpus).map(move |cpu| stored(iteration, cpu)));
        let own_spec = Some(with_suffix(&prefix, ".cpspec"))
            .filter(|path| file.config_name == spec::EXPORTED && path.is_file());
        Self::new(buffers.collect(), own_spec, choices, notices)
    }

    fn new(
        buffers: Vec<Stored>,
        own_spec: Option<PathBuf>,
        choices: &Choices,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let (mut header, mut stored_ids, mut damage) = (None, BTreeMap::new(), Damage::default());
        for stored in &buffers {
            stored.with_buffer(&mut damage, |buffer, _| {
                header.get_or_insert((buffer.arch(), buffer.ticks_per_second()));
                for (id, sampled) in
                    buffer.raw_records().flatten().filter_map(|(_, record)| event_of(&record))
                {
                    *stored_ids.entry(id).or_insert(false) |= sampled;
                }
                Ok(())
            })?;
        }
        let Some((arch, ticks_per_second)) = header else {
            bail!("none of its buffers can be read: {damage}")
        };

        let spec = choices.spec.clone().or(own_spec).map(|path| Spec::read(&path)).transpose()?;
        let configured = spec.as_ref().map_or(Ok(Vec::new()), |spec| spec.configured(arch))?;
        let scheme = choices
            .event_ids
            .or_else(|| settle_scheme(arch, &stored_ids, spec.as_ref(), &configured));
        if scheme.is_none() && !stored_ids.is_empty() {
            notices.push(
                "the event ids fit both of Fuchsia's schemes, or neither, so events are shown by \
                 number; name them with --event-ids 5/11 or --event-ids 6/10"
                    .into(),
            );
        }
        let events = describe(arch, scheme, &stored_ids, configured, notices);
        Ok(Self {
            buffers,
            arch,
            ticks_per_second,
            scheme: scheme.unwrap_or(IdScheme::New),
            events,
        })
    }

    fn read_buffer(
        &self,
        stored: &Stored,
        buffer: Buffer<'_>,
        damage: &mut Damage,
        sink: Sink<'_>,
    ) -> Result<()> {
        let mut time = 0;
        for record in buffer.records() {
            let Ok(mut record) = record.inspect_err(|error| stored.note(damage, error)) else {
                continue;
            };
            match &mut record.data {
                Data::Sample(sample) => {
                    sample.event = self.scheme.modern(sample.event);
                    let rate = self.events.get(&sample.event).map_or(0, |event| event.rate);
                    sample.weight = sample.weight.saturating_mul(rate.max(1));
                }
                Data::Count(count) => count.event = self.scheme.modern(count.event),
                Data::Value(value) => value.event = self.scheme.modern(value.event),
                _ => {}
            }
            time = record.time;
            sink(&record)?;
        }
        if buffer.filled_up() {
            // Fuchsia stops counting then, so how much is missing is not known.
            sink(&Record::new(buffer.cpu(), time, Loss::new(0, 0, LossCause::Full)))?;
        }
        Ok(())
    }
}

/// The event of a record, and whether the record is a sample.
fn event_of(record: &RawRecord<'_>) -> Option<(EventId, bool)> {
    let found = match *record {
        RawRecord::Count { event, .. } | RawRecord::Value { event, .. } => (event, false),
        RawRecord::Time { event, .. } | RawRecord::Tick { event } => (event, true),
        RawRecord::Pc { event, .. } | RawRecord::LastBranch { event, .. } => (event, true),
        _ => return None,
    };
    (found.0.0 != 0).then_some(found)
}

/// The one scheme that every id fits or, of two, the one that gives the spec's events.
fn settle_scheme(
    arch: Arch,
    ids: &BTreeMap<EventId, bool>,
    spec: Option<&Spec>,
    configured: &[Configured],
) -> Option<IdScheme> {
    let only = |fits: &dyn Fn(IdScheme) -> bool| match (fits(IdScheme::Old), fits(IdScheme::New)) {
        (true, false) => Some(IdScheme::Old),
        (false, true) => Some(IdScheme::New),
        _ => None,
    };
    let in_spec = |id| configured.iter().any(|event| event.id == Some(id));
    (spec.filter(|spec| spec.config_name == spec::EXPORTED).map(|_| IdScheme::New))
        .or_else(|| {
            only(&|scheme| ids.iter().all(|(id, sampled)| scheme.allows(arch, *id, *sampled)))
        })
        .or_else(|| only(&|scheme| ids.keys().all(|id| in_spec(scheme.modern(*id)))))
        .or_else(|| spec.filter(|spec| spec.has_old_flags()).map(|_| IdScheme::Old))
}

fn describe(
    arch: Arch,
    scheme: Option<IdScheme>,
    stored_ids: &BTreeMap<EventId, bool>,
    configured: Vec<Configured>,
    notices: &mut Vec<String>,
) -> IndexMap<EventId, Configured> {
    let mut described = IndexMap::new();
    for stored in stored_ids.keys() {
        let id = scheme.map_or(*stored, |scheme| scheme.modern(*stored));
        let (group, number) = events::split(id);
        let name = match (scheme, events::name(arch, id), GROUPS.get(usize::from(group))) {
            (Some(_), Some(name), _) => name.into(),
            (Some(_), None, Some(group)) => format!("{group}:{number}"),
            _ => format!("{:#x}", stored.0),
        };
        described.insert(id, Configured { id: Some(id), name, rate: 0, flags: Flags::empty() });
    }
    for event in configured {
        match event.id.filter(|id| described.shift_remove(id).is_some()) {
            Some(id) => {
                described.insert(
                    id,
                    Configured {
                        name: events::name(arch, id).map_or(event.name, Into::into),
                        ..event
                    },
                );
            }
            None => {
                notices.push(format!("the spec's event {} matches none in the trace", event.name))
            }
        }
    }
    described
}

impl Source for Session {
    fn read(&mut self, pass: Pass, sink: Sink<'_>) -> Result<Damage> {
        let mut damage = Damage::default();
        if pass == Pass::Data {
            for stored in &self.buffers {
                stored.with_buffer(&mut damage, |buffer, damage| {
                    self.read_buffer(stored, buffer, damage, sink)
                })?;
            }
            return Ok(damage);
        }
        sink(&Record::new(
            None,
            0,
            Properties::new(self.arch, SourceKind::Fuchsia, 0, 0, 0, 0, 0, 0),
        ))?;
        sink(&Record::new(None, 0, Setup::new(self.ticks_per_second, BufferMode::Linear)))?;
        for (id, event) in &self.events {
            sink(&Record::new(
                None,
                0,
                EventInfo::new(*id, event.rate, event.flags, event.name.as_bytes()),
            ))?;
        }
        Ok(damage)
    }
}
