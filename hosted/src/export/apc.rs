//! Writes a capture of protocol 21.
//!
//! Samples become perf packets. Counts and readings become block counters, which `events.xml` tells
//! apart by their class.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use perfmon_core::EventId;
use perfmon_core::record::{Data, Record};
use zerocopy::IntoBytes;

use super::kept::{self, Periods};
use super::perf_records::Synth;
use crate::analysis::Analysis;
use crate::formats::gator::attrs::code;
use crate::formats::gator::wire::Writer;
use crate::formats::gator::{CANARY, DATA_FILE, block, packet, summary, xml};
use crate::formats::perf::attr::pmu;
use crate::formats::perf::{MAX_EVENTS, tracepoint};
use crate::os::output::Batch;
use crate::text::clean;
use crate::trace::Damage;
use crate::trace::description::{Description, KernelSymbol};

/// With the largest record, a packet stays under gator's 64 KiB.
const FILL_BYTES: usize = 16 << 10;
const KALLSYMS_LINES: usize = 16;

#[derive(PartialEq, Eq, Hash)]
enum Counter {
    Event(EventId),
    Gauge(String),
}

/// The packets of data, which go after the description that they give rise to.
struct Packets {
    out: BufWriter<File>,
    /// Each with whether its values are readings.
    counters: IndexMap<Counter, bool>,
    block: Writer,
    perf: Writer,
    perf_cpu: u32,
    /// For each event and CPU: what has been written of it, and its total.
    sums: BTreeMap<(EventId, Option<u32>), (u64, u64)>,
    cpus: u32,
    time: u64,
}

fn key_at(index: usize) -> i64 {
    4 + 2 * index as i64
}

impl Packets {
    fn key(&mut self, counter: Counter) -> i64 {
        let entry = self.counters.entry(counter);
        let index = entry.index();
        entry.or_default();
        key_at(index)
    }

    fn put_value(
        &mut self,
        cpu: Option<u32>,
        counter: Counter,
        value: u64,
        reading: bool,
    ) -> Result<()> {
        let (index, _) = self.counters.insert_full(counter, reading);
        ensure!(index < MAX_EVENTS, "the trace has over {MAX_EVENTS} counters, the limit");
        if self.block.0.is_empty() {
            self.block.ints(&[packet::BLOCK_COUNTER, 0]);
        }
        self.block.ints(&[block::TIME, self.time as i64]);
        cpu.inspect(|cpu| _ = self.block.ints(&[block::CORE, (*cpu).into()]));
        if self.block.ints(&[key_at(index), value as i64]).0.len() >= FILL_BYTES {
            self.block.send(&mut self.out)?;
        }
        Ok(())
    }

    fn put_perf(&mut self, cpu: u32, record: &[u8]) -> Result<()> {
        if cpu != self.perf_cpu || self.perf.0.len() >= FILL_BYTES {
            self.send_perf()?;
        }
        self.perf_cpu = cpu;
        record
            .as_chunks()
            .0
            .iter()
            .for_each(|word| _ = self.perf.ints(&[i64::from_le_bytes(*word)]));
        Ok(())
    }

    fn send_perf(&mut self) -> Result<()> {
        let words = std::mem::take(&mut self.perf.0);
        if !words.is_empty() {
            Writer::default()
                .ints(&[packet::PERF, self.perf_cpu.into()])
                .bytes(&(words.len() as u32).to_le_bytes())
                .bytes(&words)
                .send(&mut self.out)?;
        }
        Ok(())
    }

    fn add(&mut self, record: &Record<'_>, description: &Description) -> Result<()> {
        (self.time, self.cpus) = (
            description.nanoseconds(record.time),
            self.cpus.max(record.cpu.map_or(1, |cpu| cpu + 1)),
        );
        let mut written = |event, amount: u64| {
            let (sum, _) = self.sums.entry((event, record.cpu)).or_default();
            *sum = sum.saturating_add(amount);
        };
        match record.data {
            Data::Sample(sample) => written(sample.event, sample.weight),
            Data::Count(count) => {
                written(count.event, count.count);
                self.put_value(record.cpu, Counter::Event(count.event), count.count, false)?;
            }
            Data::Total(total) => {
                self.sums.entry((total.event, record.cpu)).or_default().1 = total.estimate()
            }
            Data::Value(value) => {
                self.put_value(record.cpu, Counter::Event(value.event), value.value, true)?
            }
            Data::Gauge(gauge) => self.put_value(
                record.cpu,
                Counter::Gauge(clean(gauge.name)),
                gauge.value as u64,
                true,
            )?,
            Data::CpuState(state) => {
                let message = [
                    if state.online { code::ONLINE } else { code::OFFLINE },
                    self.time as i64,
                    record.cpu.unwrap_or(0).into(),
                ];
                Writer::default().ints(&[packet::ATTRS, 0]).ints(&message).send(&mut self.out)?;
            }
            Data::External(external) => {
                let channel = [-1, external.channel.into()];
                Writer::default()
                    .ints(&[packet::EXTERNAL])
                    .ints(&channel[usize::from(!external.closed)..])
                    .bytes(external.bytes)
                    .send(&mut self.out)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// What a total holds beyond its samples and counts is written as one last count.
    fn finish(&mut self) -> Result<()> {
        for ((event, cpu), (sum, total)) in std::mem::take(&mut self.sums) {
            if let rest @ 1.. = total.saturating_sub(sum) {
                self.put_value(cpu, Counter::Event(event), rest, false)?;
            }
        }
        if !self.block.0.is_empty() {
            self.block.send(&mut self.out)?;
        }
        self.send_perf()
    }
}

pub fn export(analysis: &mut Analysis, periods: &Periods, folder: &Path) -> Result<Option<Damage>> {
    let Analysis { records, description, symbolizer, filter, .. } = analysis;
    let is_capture = || {
        folder.join(DATA_FILE).exists()
            || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
    };
    ensure!(!folder.exists() || is_capture(), "{} exists and is not a capture", folder.display());
    let (counters, block, perf, sums) = Default::default();
    let mut packets = Packets {
        out: BufWriter::new(tempfile::tempfile()?),
        counters,
        block,
        perf,
        perf_cpu: 0,
        sums,
        cpus: 1,
        time: 0,
    };
    description.events.keys().for_each(|id| _ = packets.key(Counter::Event(*id)));
    let mut synth = Synth::new(description, symbolizer, true);
    let damage = kept::read(records, filter, periods, &mut synth, |synth, record| {
        packets.add(record, description)?;
        synth.write(record, &mut |cpu, bytes| packets.put_perf(cpu, bytes))
    })?;
    packets.finish()?;
    for (event, attr) in &mut synth.attrs {
        attr.period = periods.0.get(event).copied().unwrap_or(attr.period);
    }

    let mut files = Batch::beside(folder)?;
    files.add(&folder.join(DATA_FILE), |out| {
        write_summary(description, out)?;
        write_attrs(description, &synth, &mut packets, out)?;
        packets.out.rewind()?;
        Ok(std::io::copy(packets.out.get_mut(), out)?)
    })?;
    write_xml(description, &packets, folder, &mut files)?;
    files.commit_in(folder)?;
    Ok(damage)
}

fn write_summary(description: &Description, out: &mut dyn Write) -> Result<()> {
    let (mut payload, made_up) =
        (Writer::default(), format!("perfmon {}", description.arch.name()));
    payload.ints(&[packet::SUMMARY, summary::SUMMARY]).string(CANARY).ints(&[0, 0, 0]);
    payload
        .string(b"uname")
        .string(description.attributes.get("uname").map_or(made_up.as_bytes(), |uname| uname))
        .string(b"");
    for (cpu, name) in description
        .attributes
        .iter()
        .filter_map(|(key, name)| Some((key.strip_prefix("core:")?.parse().ok()?, name)))
    {
        payload.ints(&[summary::CORE_NAME, cpu, -1]).string(name);
    }
    Ok(payload.send(out)?)
}

fn write_attrs(
    description: &Description,
    synth: &Synth<'_>,
    packets: &mut Packets,
    out: &mut dyn Write,
) -> Result<()> {
    let mut payload = Writer::default();
    for (id, (event, attr)) in (1..).zip(&synth.attrs) {
        let key = packets.key(Counter::Event(*event));
        let format =
            description.attributes.get(&tracepoint::attribute_key(&description.event(*event).name));
        payload.ints(&[packet::ATTRS, 0]);
        format
            .filter(|_| attr.pmu == pmu::TRACEPOINT)
            .inspect(|format| _ = payload.ints(&[code::FORMAT]).c_string(format));
        payload
            .ints(&[code::ATTR])
            .bytes(attr.as_bytes())
            .ints(&[key, code::KEYS, 1, id, key])
            .send(out)?;
    }
    for symbols in description.kernel_symbols.chunks(KALLSYMS_LINES) {
        let line = |KernelSymbol { start, name, .. }: &KernelSymbol| match &name[..] {
            [] => format!("{start:016x} d data\n"),
            name => format!("{start:016x} T {}\n", clean(name)),
        };
        payload
            .ints(&[packet::ATTRS, 0, code::KALLSYMS])
            .c_string(symbols.iter().map(line).collect::<String>().as_bytes())
            .send(out)?;
    }
    Ok(())
}

fn write_xml(
    description: &Description,
    packets: &Packets,
    folder: &Path,
    files: &mut Batch,
) -> Result<()> {
    let (mut counters, mut events) = (Vec::new(), Vec::new());
    for (index, (counter, reading)) in packets.counters.iter().enumerate() {
        let name = match counter {
            Counter::Event(id) => description.event(*id).name.clone(),
            Counter::Gauge(name) => name.clone(),
        };
        let class = if *reading { "absolute" } else { "delta" }.into();
        events.push(xml::Event {
            counter: name.clone(),
            title: "perfmon".into(),
            name: name.clone(),
            class,
            description: name.clone(),
        });
        counters.push(xml::Counter { key: format!("{:#x}", key_at(index)), name });
    }
    let target = xml::Target {
        name: "perfmon".into(),
        sample_rate: 997,
        cores: packets.cpus,
        cpuid: "0xffffffff".into(),
        local_capture: "yes".into(),
    };
    let created = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    let category = xml::Child::Category(xml::Category { name: "perfmon".into(), events });
    let session =
        xml::Session { version: 1, buffer_mode: "streaming".into(), sample_rate: "normal".into() };
    let events = xml::Events { categories: vec![category] };
    let captured = xml::Captured {
        version: 1,
        kind: "Perf".into(),
        protocol: 21,
        created,
        target,
        counters: xml::Counters { counters },
    };
    files.add(&folder.join("session.xml"), |out| xml::write(&session, out))?;
    files.add(&folder.join("events.xml"), |out| xml::write(&events, out))?;
    files.add(&folder.join("captured.xml"), |out| xml::write(&captured, out))
}
