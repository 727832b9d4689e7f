//! Reads a capture.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use perfmon_core::record::{
    Arch, Attribute, BufferMode, Count, CpuState, Data, EventInfo, External, Properties, Record,
    Setup, SourceKind, Symbol, TaskCount, TaskName, Value,
};
use perfmon_core::{EventId, Flags};

use super::attrs::{self, Message};
use super::wire::{Reader, for_each_packet};
use super::{CANARY, DATA_FILE, block, packet, summary, xml};
use crate::formats::kallsyms;
use crate::formats::perf::tracepoint::{self, Format, Formats};
use crate::formats::perf::{Attr, Converter, Header, MAX_EVENTS, NANOSECONDS, maps, names};
use crate::os::inputs::{open_regular, protect};
use crate::text::clean;
use crate::trace::{Damage, Pass, Sink, Source};

pub fn is_data(head: &[u8]) -> bool {
    head.get(4..)
        .is_some_and(|payload| payload.starts_with(&[&[1, 1, CANARY.len() as u8], CANARY].concat()))
}

/// What a key stands for.
#[derive(Default)]
struct Keyed {
    name: Option<String>,
    attr: Option<Attr>,
    /// Its block counter values are to be added up.
    adds_up: bool,
}

pub struct Capture {
    file: File,
    /// Unknown if gatord was stopped before it wrote `captured.xml`.
    protocol: Option<u32>,
    keys: IndexMap<i64, Keyed>,
    /// The key of each of the kernel's ids.
    ids: HashMap<u64, i64>,
    formats: Formats,
    attributes: BTreeMap<String, Vec<u8>>,
    /// What makes gator's times those of the monotonic clock.
    time_base: u64,
}

/// The outer error is the sink's, and `None` is a malformed packet.
type Parsed = Option<Result<()>>;

/// Leaves a function that returns [`Parsed`] if the sink has failed.
macro_rules! pass_on {
    ($sink:expr, $cpu:expr, $time:expr, $data:expr) => {
        if let error @ Err(_) = $sink(&Record::new($cpu, $time, $data)) {
            return Some(error);
        }
    };
}

fn cpu_of(number: i64) -> Option<u32> {
    u32::try_from(number).ok().filter(|cpu| *cpu < u16::MAX.into())
}

impl Capture {
    /// `data` is the file of packets, if that is what the user named.
    pub fn open(folder: &Path, data: Option<File>) -> Result<Self> {
        let in_folder = || {
            open_regular(&folder.join(DATA_FILE))
                .ok()
                .context("it is a folder, and not a gator capture: it has no file 0000000000")
        };
        protect(&folder.join("session.xml"));
        let (keys, ids, formats, attributes) = Default::default();
        let mut this = Self {
            file: data.map_or_else(in_folder, Ok)?,
            protocol: None,
            keys,
            ids,
            formats,
            attributes,
            time_base: 0,
        };
        if let Some(captured) = xml::read::<xml::Captured>(folder, "captured.xml")? {
            this.take_xml(captured, xml::read(folder, "events.xml")?)?;
        }
        let mut packets = BTreeMap::<i64, u64>::new();
        // The data pass reports any damage.
        for_each_packet(this.packets()?, |mut input| {
            let kind = input.int().unwrap_or(0);
            *packets.entry(kind.clamp(0, 64)).or_default() += 1;
            let _malformed = match kind {
                packet::SUMMARY => this.learn_summary(input),
                packet::ATTRS => this.learn_attrs(input),
                _ => None,
            };
            ensure!(this.keys.len() <= MAX_EVENTS, "it has over {MAX_EVENTS} events, the limit");
            Ok(())
        })?;
        ensure!(
            packets.contains_key(&packet::SUMMARY),
            "it is a gator capture with no summary packet"
        );
        let kinds = [
            ("summary", packet::SUMMARY),
            ("block_counter", packet::BLOCK_COUNTER),
            ("external", packet::EXTERNAL),
            ("perf_attrs", packet::ATTRS),
            ("perf", packet::PERF),
        ];
        this.attributes.extend(kinds.map(|(name, kind)| {
            (format!("frames_{name}"), packets.get(&kind).unwrap_or(&0).to_string().into())
        }));
        Ok(this)
    }

    fn packets(&self) -> Result<BufReader<File>> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(BufReader::new(file))
    }

    fn take_xml(&mut self, captured: xml::Captured, events: Option<xml::Events>) -> Result<()> {
        let protocol = captured.protocol;
        ensure!(
            (20..=22).contains(&protocol),
            "it is a gator capture of protocol {protocol}; perfmon reads 20 and 21"
        );
        ensure!(
            captured.kind.eq_ignore_ascii_case("perf"),
            "it was captured with gator's kernel module; perfmon reads captures through perf"
        );
        self.protocol = Some(protocol);
        self.attributes.insert("protocol".into(), protocol.to_string().into());
        let categories = events.iter().flat_map(|events| &events.categories);
        let catalogue = categories.flat_map(|child| {
            if let xml::Child::Category(category) = child { &category.events[..] } else { &[] }
        });
        let deltas: HashSet<_> = catalogue
            .filter(|event| matches!(&*event.class, "" | "delta" | "incident"))
            .map(|event| &event.counter)
            .collect();
        for counter in captured.counters.counters {
            let key = crate::text::values::offset(&counter.key)
                .context("its captured.xml has a bad key")? as i64;
            self.keys.insert(
                key,
                Keyed {
                    adds_up: deltas.contains(&counter.name),
                    name: Some(clean(counter.name)),
                    attr: None,
                },
            );
        }
        Ok(())
    }

    fn learn_summary(&mut self, mut input: Reader<'_>) -> Option<()> {
        while !input.0.is_empty() {
            match input.int()? {
                summary::SUMMARY => {
                    let (_canary, _wall_clock, _uptime) =
                        (input.string()?, input.int()?, input.int()?);
                    self.time_base = input.int()? as u64;
                    while let key @ [_, ..] = input.string()? {
                        self.attributes.insert(clean(key), input.string()?.into());
                    }
                }
                summary::CORE_NAME => {
                    let (cpu, _id) = (input.int()?, input.int()?);
                    self.attributes.insert(format!("core:{cpu}"), input.string()?.into());
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn learn_attrs(&mut self, mut input: Reader<'_>) -> Option<()> {
        input.int()?;
        loop {
            match attrs::next(&mut input)? {
                Message::Attr { attr, key } => self.keys.entry(key).or_default().attr = Some(attr),
                Message::Keys(ids) => self.ids.extend(ids),
                Message::Format(text) => self.formats.add(text),
                _ => {}
            }
        }
    }

    /// A key that nothing describes keeps its number.
    fn id_of(&self, key: i64) -> EventId {
        self.keys
            .get_index_of(&key)
            .map_or(EventId(key as u16 & 0x7ff), |index| EventId::local(index as u16))
    }

    fn describe(&self, sink: Sink<'_>) -> Result<()> {
        let mut emit = |data: Data<'_>| sink(&Record::new(None, 0, data));
        let machine = self
            .attributes
            .get("uname")
            .map(|uname| uname.split(|byte| *byte == b' ').map(crate::arch::called));
        let arch =
            machine.into_iter().flatten().rfind(|arch| *arch != Arch::Unknown).unwrap_or_default();
        emit(Properties::new(arch, SourceKind::Gator, 0, 0, 0, 0, 0, 0).into())?;
        emit(Setup::new(NANOSECONDS, BufferMode::Stream).into())?;
        emit(TaskName::new(0, b"swapper").into())?;
        self.attributes
            .iter()
            .try_for_each(|(key, text)| emit(Attribute::new(key.as_bytes(), text).into()))?;
        for (key, Keyed { name, attr, .. }) in &self.keys {
            let format = attr.as_ref().and_then(|attr| self.formats.of(attr));
            let name = name
                .clone()
                .or(format.map(|format| Format::parse(format).name))
                .or(attr.as_ref().map(names::of))
                .unwrap_or_default();
            let (rate, flags) =
                attr.map_or((0, Flags::empty()), |attr| (attr.rate(), attr.trace_flags()));
            emit(EventInfo::new(self.id_of(*key), rate, flags, name.as_bytes()).into())?;
            format.into_iter().try_for_each(|format| {
                emit(Attribute::new(tracepoint::attribute_key(&name).as_bytes(), format).into())
            })?;
        }
        Ok(())
    }

    fn converter(&self) -> Converter {
        let mut converter = Converter::default();
        let events = self.keys.iter().filter_map(|(key, keyed)| Some((*key, keyed.attr?)));
        let positions: HashMap<_, _> = events
            .map(|(key, attr)| {
                (key, converter.add_event(attr, self.id_of(key), self.formats.of(&attr)))
            })
            .collect();
        self.ids
            .iter()
            .filter_map(|(id, key)| Some((*id, *positions.get(key)?)))
            .for_each(|(id, event)| converter.add_id(id, event));
        converter
    }

    fn counter(&self, key: i64, thread: i64, value: i64) -> Data<'static> {
        let (id, value) = (self.id_of(key), value as u64);
        match self.keys.get(&key).is_some_and(|keyed| keyed.adds_up) {
            _ if thread != 0 => TaskCount::new(Some(thread as u64), id, value).into(),
            true => Count::new(id, value).into(),
            false => Value::new(id, value).into(),
        }
    }

    fn read_attrs(&self, mut input: Reader<'_>, sink: Sink<'_>) -> Parsed {
        input.int()?;
        while !input.0.is_empty() {
            match attrs::next(&mut input)? {
                Message::Maps { process, text } => {
                    for image in maps::images(process, text) {
                        pass_on!(sink, None, 0, image);
                    }
                }
                Message::Comm { thread, name } => {
                    pass_on!(sink, None, 0, TaskName::new(thread, name))
                }
                Message::CpuState { time, cpu, online } => pass_on!(
                    sink,
                    cpu_of(cpu),
                    time.wrapping_add(self.time_base),
                    CpuState::new(online)
                ),
                Message::Kallsyms(text) => {
                    for (start, code, name) in kallsyms::parse(text) {
                        pass_on!(
                            sink,
                            None,
                            0,
                            Symbol::new(start, 0, if code { name } else { &[] })
                        );
                    }
                }
                Message::Counters { time, values } => {
                    for [cpu, key, value] in values {
                        pass_on!(
                            sink,
                            cpu_of(cpu),
                            time.wrapping_add(self.time_base),
                            self.counter(key, 0, value)
                        );
                    }
                }
                _ => {}
            }
        }
        Some(Ok(()))
    }

    fn read_block(&self, mut input: Reader<'_>, sink: Sink<'_>) -> Parsed {
        let (_packets_cpu, mut time, mut thread, mut cpu) = (input.int()?, 0, 0, None);
        while !input.0.is_empty() {
            match (input.int()?, input.int()?) {
                (block::TIME, value) => {
                    (time, thread, cpu) = (self.time_base.wrapping_add(value as u64), 0, None)
                }
                (block::THREAD, value) => thread = value,
                (block::CORE, value) => cpu = cpu_of(value),
                (key, value) => pass_on!(sink, cpu, time, self.counter(key, thread, value)),
            }
        }
        Some(Ok(()))
    }

    /// Protocol 21 cuts the packet into sections with lengths.
    fn read_perf(
        &self,
        mut input: Reader<'_>,
        converter: &mut Converter,
        damage: &mut Damage,
        sink: Sink<'_>,
    ) -> Parsed {
        let section = |input: &mut Reader<'_>| {
            input.int().and(input.le32()).and_then(|len| input.bytes(len)).is_some()
        };
        let has_sections = self.protocol.map_or_else(
            || {
                let mut trial = Reader(input.0);
                std::iter::from_fn(|| (!trial.0.is_empty()).then(|| section(&mut trial)))
                    .all(|whole| whole)
            },
            |protocol| protocol >= 21,
        );
        let mut record = Vec::new();
        while !input.0.is_empty() {
            let cpu = cpu_of(input.int()?);
            let len = if has_sections { input.le32()? } else { input.0.len() as i64 };
            let mut words = Reader(input.bytes(len)?);
            while !words.0.is_empty() {
                record.clear();
                record.extend(words.int()?.to_le_bytes());
                for _ in 1..Header::of(&record)?.size.checked_sub(Header::SIZE as u16)? / 8 + 1 {
                    record.extend(words.int()?.to_le_bytes());
                }
                match converter.convert(&record, cpu, None, sink) {
                    Ok(converted) => converted.unwrap_or_else(|what| damage.add(what)),
                    Err(error) => return Some(Err(error)),
                }
            }
        }
        Some(Ok(()))
    }
}

fn read_external(mut input: Reader<'_>, sink: Sink<'_>) -> Parsed {
    match input.int() {
        None => Some(Ok(())),
        Some(-1) => {
            Some(sink(&Record::new(None, 0, External::new(input.int()? as u32, true, &[]))))
        }
        Some(channel) => {
            Some(sink(&Record::new(None, 0, External::new(channel as u32, false, input.0))))
        }
    }
}

impl Source for Capture {
    fn read(&mut self, _: Pass, sink: Sink<'_>) -> Result<Damage> {
        self.describe(sink)?;
        let (mut converter, mut damage, mut index) = (self.converter(), Damage::default(), 0);
        let ended = for_each_packet(self.packets()?, |mut input| {
            let parsed = match input.int() {
                Some(packet::ATTRS) => self.read_attrs(input, sink),
                Some(packet::BLOCK_COUNTER) => self.read_block(input, sink),
                Some(packet::PERF) => self.read_perf(input, &mut converter, &mut damage, sink),
                Some(packet::EXTERNAL) => read_external(input, sink),
                _ => Some(Ok(())),
            };
            index += 1;
            parsed.unwrap_or_else(|| {
                damage.add(format_args!(
                    "packet {index} is malformed, and the rest of it is left out"
                ));
                Ok(())
            })
        });
        ended?.inspect(|finding| damage.add(finding));
        Ok(damage)
    }
}
