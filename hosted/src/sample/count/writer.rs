//! Writes counts as a trace, whose clock is the instructions of all CPUs.

use std::fs::File;

use anyhow::Result;
use perfmon_core::record::{
    Attribute, BufferMode, Data, EventInfo, MaskedStretch, Privilege, Properties, Record, Sample,
    Setup, SourceKind, Total,
};
use perfmon_core::{EventId, Flags};
use perfmon_count::{Callers, Count, Counter, Machine, Slice, Stretch, cache};

use crate::arch;
use crate::formats::perf::NANOSECONDS;
use crate::formats::stream::PacketWriter;
use crate::sample::names::Names;
use crate::trace::counted::{CACHE_MODEL, MASKS_UNSEEN, Run};

pub struct Writer {
    out: PacketWriter<File>,
    counters: Vec<Counter>,
    is_described: bool,
    /// Those that are written.
    pub instructions: u64,
    /// By CPU and event.
    totals: Vec<[u64; 3]>,
}

fn event_of(counter: Option<Counter>) -> (u16, &'static str) {
    match counter {
        None => (0, "instructions"),
        Some(Counter::DeviceAccesses) => (1, "device-accesses"),
        Some(Counter::CacheMisses) => (2, "cache-misses"),
    }
}

impl Writer {
    pub fn new(file: File, counters: Vec<Counter>) -> Self {
        let out = PacketWriter::new(file, fastrand::u32(..));
        Self { out, counters, is_described: false, instructions: 0, totals: Vec::new() }
    }

    fn events(&self) -> Vec<(u16, &'static str)> {
        [None].into_iter().chain(self.counters.iter().copied().map(Some)).map(event_of).collect()
    }

    pub fn note<'a>(&mut self, note: impl Into<Data<'a>>) -> Result<()> {
        self.out.write(&Record::new(None, 1 + self.instructions, note))
    }

    fn attribute(&mut self, key: &str, text: &str) -> Result<()> {
        self.note(Attribute::new(key.as_bytes(), text.as_bytes()))
    }

    pub fn describe(&mut self, machine: Machine) -> Result<()> {
        self.totals.resize(self.totals.len().max(machine.cpus.into()), [0; 3]);
        if std::mem::replace(&mut self.is_described, true) {
            return Ok(());
        }
        let arch = arch::called(machine.target.as_bytes());
        self.note(Properties::new(arch, SourceKind::Plugin, 0, 0, 0, 0, 0, 0))?;
        self.note(Setup::new(NANOSECONDS, BufferMode::Stream))?;
        let flags = Flags::OS | Flags::USER | Flags::PC | Flags::STACK;
        for (id, name) in self.events() {
            self.note(EventInfo::new(EventId::local(id), 1, flags, name.as_bytes()))?;
        }
        if !machine.reads_registers {
            let text = "before release 9, QEMU does not show a plugin where interrupts are masked; \
                        use a newer QEMU, or --method pause";
            self.attribute(MASKS_UNSEEN, text)?;
        }
        if self.counters.contains(&Counter::CacheMisses) {
            let (ways, line) = (cache::WAYS, cache::LINE_BYTES);
            let size = (cache::SETS * ways) as u64 * line / 1024;
            let text = format!(
                "a {size} KiB {ways}-way LRU data cache for each CPU, with lines of {line} bytes"
            );
            self.attribute(CACHE_MODEL, &text)?;
        }
        Ok(())
    }

    pub fn write(
        &mut self,
        slice: &Slice<'_>,
        callers: &mut Callers,
        names: &mut Names,
    ) -> Result<()> {
        let (time, mut payload) = (1 + self.instructions + slice.instructions / 2, Vec::new());
        let mut space_of = |point, callers: &mut Callers| {
            let space = callers.find(point, slice, &mut names.matcher.pages, &mut names.spaces);
            if slice.is_user(point) != Some(true) {
                names.enter(slice.page_of(point), point.address);
            }
            (names.space_number(space), callers.program.and_then(|page| names.task(page)))
        };
        slice.try_for_each(|Count { counter, cpu, at, sizes, times, is_call, is_masked }| {
            let (space, task) = space_of(at, callers);
            payload.clear();
            if counter.is_none() {
                Run { calls: if is_call { times } else { 0 }, sizes }.pack(&mut payload);
            }
            let (mut sample, (event, _)) = (Sample::default(), event_of(counter));
            (sample.event, sample.weight) =
                (EventId::local(event), times * sizes.len().max(1) as u64);
            (sample.pc, sample.masked, sample.payload) = (Some(at.address), is_masked, &payload);
            (sample.space, sample.task) = (space, task);
            sample.privilege = match slice.is_user(at) {
                Some(true) => Privilege::User,
                Some(false) => Privilege::Kernel,
                None => Privilege::Unknown,
            };
            (sample.stack.frames, sample.stack.kernel_frames) =
                (&callers.frames, callers.kernel_frames);
            (sample.stack.cut_short, sample.stack.is_unwound) = (callers.is_cut, true);
            self.totals[usize::from(cpu)][usize::from(event)] += sample.weight;
            self.out.write(&Record::new(Some(cpu.into()), time, sample))
        })?;
        for &Stretch { cpu, instructions, from, to } in &slice.stretches {
            let [_, (space, _)] = [to, from].map(|point| space_of(point, callers));
            let note = MaskedStretch::new(instructions, from.address, to.address, space);
            self.out.write(&Record::new(Some(cpu.into()), time, note))?;
        }
        names.take_notes(&mut |note| self.note(note))?;
        self.instructions += slice.instructions;
        self.out.flush()
    }

    /// Ends the trace, and returns its size.
    pub fn finish(mut self) -> Result<u64> {
        let ticks = self.instructions;
        for (cpu, counts) in (0..).zip(&self.totals) {
            for (event, _) in self.events() {
                let total =
                    Total::new(EventId::local(event), counts[usize::from(event)], ticks, ticks);
                self.out.write(&Record::new(Some(cpu), 1 + ticks, total))?;
            }
        }
        Ok(self.out.finish()?.1)
    }
}
