//! Pauses a guest, and writes a sample for each of its CPUs.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use perfmon_core::record::{
    self, Attribute, BufferMode, Data, EventInfo, Privilege, Properties, Record, Sample, Setup,
    SourceKind,
};
use perfmon_core::{EventId, Flags};

use super::caveats::Caveats;
use super::code::Place;
use super::guest::Guest;
use super::memory::Memory;
use super::schedule::Schedule;
use super::stacks::Words;
use crate::arch::Cpu;
use crate::formats::gdb::Dialect;
use crate::formats::perf::NANOSECONDS;
use crate::formats::stream::PacketWriter;
use crate::text::counted;
use crate::trace::description::CAVEAT;

const EVENT: EventId = EventId::local(0);

/// A kill loses at most this much of the trace.
const FLUSH: Duration = Duration::from_millis(250);

pub struct Sampler {
    pub guest: Guest,
    writer: PacketWriter<File>,
    /// Each CPU's samples since the last flush, so that they share packets.
    pending: Vec<Vec<Taken>>,
    flushed: Instant,
    pub has_written_samples: bool,
    schedule: Schedule,
    /// When the next pause is due.
    pub due: Instant,
    planned: Duration,
    caveats: Caveats,
    pub samples: u64,
    ran: Duration,
    paused: Duration,
}

/// A sample that owns its stack.
struct Taken {
    time: u64,
    sample: Sample<'static>,
    frames: Vec<record::Address>,
    top: Vec<record::Address>,
}

impl Sampler {
    /// Describes the trace, and lets the guest run.
    pub fn start(mut guest: Guest, file: File, interval: Duration) -> Result<Self> {
        let (remote, mut caveats) = (&mut guest.remote, Caveats::default());
        let (mut source, mut schedule) = (SourceKind::Debugger, Schedule::even(interval));
        remote.interrupt()?;
        if remote.dialect == Dialect::Qemu {
            let translator = remote.line.ask_monitor("info jit")?.unwrap_or_default();
            source = SourceKind::Hypervisor;
            if translator.contains("Translation buffer") {
                (source, schedule) =
                    (SourceKind::Emulator, Schedule::for_emulator(interval, remote, &translator)?);
            }
            caveats = Caveats::of_qemu(&mut remote.line, &guest.threads)?;
        }
        let mut this = Self {
            pending: guest.cpus.cores.iter().map(|_| Vec::new()).collect(),
            guest,
            writer: PacketWriter::new(file, fastrand::u32(..)),
            flushed: Instant::now(),
            has_written_samples: false,
            due: Instant::now(),
            planned: interval,
            schedule,
            caveats,
            samples: 0,
            ran: Duration::ZERO,
            paused: Duration::ZERO,
        };
        this.describe(source)?;
        this.resume()?;
        Ok(this)
    }

    fn describe(&mut self, source: SourceKind) -> Result<()> {
        let flags = Flags::OS | Flags::USER | Flags::PC | Flags::STACK;
        let notes: [Data<'_>; 3] = [
            Properties::new(self.guest.cpus.arch, source, 0, 0, 0, 0, 0, 0).into(),
            Setup::new(NANOSECONDS, BufferMode::Stream).into(),
            EventInfo::new(EVENT, 0, flags, b"nanoseconds").into(),
        ];
        notes.into_iter().try_for_each(|note| self.writer.write(&Record::new(None, 1, note)))?;
        self.writer.flush()
    }

    fn resume(&mut self) -> Result<()> {
        self.guest.resume()?;
        self.planned = self.schedule.next_run();
        self.due = Instant::now() + self.planned;
        Ok(())
    }

    /// Pauses the guest, unless it is stopped and not by us.
    pub fn pause(&mut self) -> Result<()> {
        let Guest { remote, cpus, .. } = &mut self.guest;
        if !remote.interrupt()? {
            self.due = Instant::now() + self.schedule.interval;
            return Ok(());
        }
        let states = match self.schedule.samples() {
            false => remote.line.ask("qC").map(|_| Vec::new())?,
            true => cpus.read(&mut remote.line)?,
        };
        let Some(run) = remote.take_run() else { return self.resume() };
        // A longer run means that the host stopped us, and perhaps the guest.
        let longest = FLUSH.max(4 * self.schedule.interval).max(2 * self.planned);
        let length = run.length.min(longest);
        self.ran += length;
        self.caveats.count_run(self.planned, length);
        let lengths = self.guest.delays.lengths(length);
        let scale = self.schedule.scale(lengths.iter().copied().max().unwrap_or(length));
        let weight =
            |cpu: u32| longest.min(lengths.get(cpu as usize).unwrap_or(&length).mul_f64(scale));
        self.sample(&states, weight)?;

        self.schedule.advance(&run, &mut self.guest.remote)?;
        let is_flush_due = self.flushed.elapsed() >= FLUSH;
        if is_flush_due {
            self.caveats.look(&mut self.guest.remote.line)?;
        }
        self.paused += run.ended.elapsed();
        self.resume()?;
        if is_flush_due { self.flush() } else { Ok(()) }
    }

    fn sample(&mut self, states: &[Option<Cpu>], weight: impl Fn(u32) -> Duration) -> Result<()> {
        let Guest { remote, cpus, ram, code, .. } = &mut self.guest;
        let mut words = Words::default();
        for ((cpu, core), pending) in states.iter().zip(&cpus.cores).zip(&mut self.pending) {
            let Some(cpu) = cpu else { continue };
            let ram = ram.as_mut().filter(|_| cpu.word_size != 0);
            let mut memory = ram.map(|ram| Memory::new(&mut remote.line, ram, cpu, core));
            let stack = memory.as_mut().map(|memory| words.take(cpu, cpus.arch, code, memory));
            let stack = stack.unwrap_or_default();
            let Place { space, task } = code.place(cpu, &stack, memory.as_mut());
            memory.map_or(Ok(()), Memory::finish)?;
            let mut sample = Sample::default();
            (sample.event, sample.weight, sample.pc) =
                (EVENT, weight(core.number).as_nanos() as u64, Some(cpu.pc));
            sample.privilege = if cpu.is_user { Privilege::User } else { Privilege::Kernel };
            (sample.masked, sample.halted) = (cpu.is_masked, cpu.is_halted);
            (sample.space, sample.task) = (space, task);
            (sample.stack.link, sample.stack.kernel_frames) = (stack.link, stack.kernel_frames);
            (sample.stack.cut_short, sample.stack.cause) = (stack.cut_short, stack.cause);
            sample.stack.is_unwound = stack.is_unwound;
            let (time, frames, top) =
                (1 + self.ran.as_nanos() as u64, stack.frames.into(), stack.top.into());
            pending.push(Taken { time, sample, frames, top });
            self.samples += 1;
        }
        // A page has the time of its first sample, by which a report finds the kernel's start.
        if code.names.spaces.has_new() { self.write_names() } else { Ok(()) }
    }

    fn write_names(&mut self) -> Result<()> {
        let time = 1 + self.ran.as_nanos() as u64;
        self.guest
            .code
            .names
            .take_notes(&mut |note| self.writer.write(&Record::new(None, time, note)))
    }

    /// Writes the samples so far.
    pub fn flush(&mut self) -> Result<()> {
        self.write_names()?;
        for (core, pending) in self.guest.cpus.cores.iter().zip(&mut self.pending) {
            for Taken { time, sample, frames, top } in pending.drain(..) {
                let mut sample = sample;
                (sample.stack.frames, sample.stack.top) = (&frames, &top);
                self.writer.write(&Record::new(Some(core.number), time, sample))?;
            }
        }
        (self.flushed, self.has_written_samples) = (Instant::now(), self.samples != 0);
        self.writer.flush()
    }

    pub fn summary(&self) -> String {
        let paused = 100.0
            * self.paused.div_duration_f64((self.ran + self.paused).max(Duration::from_nanos(1)));
        format!("{}, paused for {paused:.0}% of the time", counted(self.samples, "sample"))
    }

    /// Ends the trace and leaves the guest. Returns the trace's size.
    pub fn finish(mut self) -> Result<u64> {
        self.flush()?;
        for (name, text) in self.caveats.all() {
            let key = format!("{CAVEAT}{name}");
            self.writer.write(&Record::new(
                None,
                1,
                Attribute::new(key.as_bytes(), text.as_bytes()),
            ))?;
        }
        self.guest.code.names.finish(&mut |note| self.writer.write(&Record::new(None, 1, note)))?;
        Ok(self.writer.finish()?.1)
    }
}
