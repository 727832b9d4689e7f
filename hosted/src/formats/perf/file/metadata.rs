//! What a perf.data says outside the kernel's records: events, their names, and build ids.

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use perfmon_core::EventId;
use perfmon_core::record::{
    Arch, Attribute, BufferMode, Data, EventInfo, Kernel, Properties, Record, Setup, SourceKind,
    TaskName,
};

use crate::formats::perf::attr::pmu;
use crate::formats::perf::fields::{Fields, until_nul};
use crate::formats::perf::tracepoint::{self, Formats};
use crate::formats::perf::{Attr, Converter, Header, LINUX_KERNEL, MAX_EVENTS, NANOSECONDS, names};
use crate::text::clean;
use crate::trace::Sink;

/// The sections after the data.
pub mod feature {
    pub const TRACING: u32 = 1;
    pub const BUILD_IDS: u32 = 2;
    pub const ARCH: u32 = 6;
    pub const CPUS: u32 = 7;
    pub const EVENT_NAMES: u32 = 12;
    pub const DIRECTORY: u32 = 24;
    pub(in crate::formats::perf) const USED: [u32; 4] = [TRACING, BUILD_IDS, ARCH, EVENT_NAMES];
}

#[derive(Default)]
pub struct Metadata {
    attrs: Vec<Attr>,
    /// The position of each id's event.
    ids: HashMap<u64, usize>,
    names: HashMap<usize, String>,
    /// Old files name events by their number alone.
    names_by_config: HashMap<u64, String>,
    formats: Formats,
    build_ids: HashMap<Vec<u8>, Vec<u8>>,
    arch: Arch,
}

fn string<'a>(input: &mut Fields<'a>) -> Option<&'a [u8]> {
    let len = input.u32()?;
    input.array(len.into(), 1).map(until_nul)
}

impl Metadata {
    pub fn has_events(&self) -> bool {
        !self.attrs.is_empty()
    }

    pub fn attrs(&self) -> &[Attr] {
        &self.attrs
    }

    pub fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Result<()> {
        ensure!(self.attrs.len() < MAX_EVENTS, "it has over {MAX_EVENTS} events, the limit");
        self.ids
            .extend(ids.as_chunks().0.iter().map(|id| (u64::from_le_bytes(*id), self.attrs.len())));
        self.attrs.push(Attr::from_bytes(attr));
        Ok(())
    }

    pub fn add_type_name(&mut self, entry: &[u8]) -> Option<()> {
        let mut input = Fields(entry);
        self.names_by_config.insert(input.u64()?, clean(until_nul(input.0))).map(drop)
    }

    pub fn update_event(&mut self, body: &[u8]) -> Option<()> {
        const NAME: u64 = 2;
        let mut input = Fields(body);
        input.u64().filter(|what| *what == NAME)?;
        self.names.insert(*self.ids.get(&input.u64()?)?, clean(until_nul(input.0))).map(drop)
    }

    /// `None` if the section is malformed.
    pub fn add_feature(&mut self, feature: u32, bytes: &[u8]) -> Option<()> {
        let mut input = Fields(bytes);
        match feature {
            feature::ARCH => self.arch = crate::arch::called(string(&mut input)?),
            feature::EVENT_NAMES => {
                let (events, attr_size) = (input.u32()?, input.u32()?);
                for index in 0..(events as usize).min(MAX_EVENTS) {
                    let (_, ids) = (input.array(attr_size.into(), 1)?, input.u32()?);
                    self.names.insert(index, clean(string(&mut input)?));
                    input.array(ids.into(), 8)?;
                }
            }
            feature::BUILD_IDS => {
                const HAS_SIZE: u16 = 1 << 15;
                while let Some(header) = Header::of(input.0) {
                    let (id, name) =
                        input.bytes(header.size.into())?.get(12..)?.split_at_checked(24)?;
                    let len =
                        if header.misc & HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 };
                    self.build_ids.insert(until_nul(name).into(), id[..len].into());
                }
            }
            // Each tracepoint's format file is there, after its size.
            feature::TRACING => {
                while let Some(at) =
                    input.0.get(8..).and_then(|rest| memchr::memmem::find(rest, b"name: "))
                {
                    let size = input.bytes(at).and_then(|_| input.u64())?;
                    let Some(text) = input.array(size, 1) else { continue };
                    self.formats.add(text);
                }
            }
            _ => {}
        }
        Some(())
    }

    pub fn describe(&self, sink: Sink<'_>) -> Result<()> {
        let mut emit = |data: Data<'_>| sink(&Record::new(None, 0, data));
        emit(Properties::new(self.arch, SourceKind::Linux, 0, 0, 0, 0, 0, 0).into())?;
        emit(Setup::new(NANOSECONDS, BufferMode::Stream).into())?;
        emit(TaskName::new(0, b"swapper").into())?;
        self.build_ids
            .get(LINUX_KERNEL)
            .into_iter()
            .try_for_each(|id| emit(Kernel::new(0, id).into()))?;
        for (index, attr) in self
            .attrs
            .iter()
            .enumerate()
            .filter(|(_, attr)| (attr.pmu, attr.config) != (pmu::SOFTWARE, names::DUMMY))
        {
            // Only a tracepoint's number is sure to be no other event's.
            let by_config =
                || self.names_by_config.get(&attr.config).filter(|_| attr.pmu == pmu::TRACEPOINT);
            let name = self
                .names
                .get(&index)
                .or_else(by_config)
                .cloned()
                .unwrap_or_else(|| names::of(attr));
            emit(
                EventInfo::new(
                    EventId::local(index as u16),
                    attr.rate(),
                    attr.trace_flags(),
                    name.as_bytes(),
                )
                .into(),
            )?;
            self.formats.of(attr).into_iter().try_for_each(|format| {
                emit(Attribute::new(tracepoint::attribute_key(&name).as_bytes(), format).into())
            })?;
        }
        Ok(())
    }

    pub fn converter(&self) -> Converter {
        let mut converter = Converter::default();
        (0..).zip(&self.attrs).for_each(|(index, attr)| {
            _ = converter.add_event(*attr, EventId::local(index), self.formats.of(attr))
        });
        self.ids.iter().for_each(|(id, event)| converter.add_id(*id, *event));
        converter.build_ids = self.build_ids.clone();
        converter.arch = self.arch;
        converter
    }
}
