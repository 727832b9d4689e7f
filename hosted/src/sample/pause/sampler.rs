//! Pauses a guest, and writes a sample for each of its CPUs.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use perfmon_core::record::{
    self, Attribute, BufferMode, Data, EventInfo, Privilege, Properties, Record, Sample, Setup,
    SourceKind,
};
use perfmon_core::{EventId, Flags};

use super::cpus::Cpus;
use super::kernel::Kernel;
use super::memory::{Memory, RamPages};
use super::stacks::Words;
use crate::formats::gdb::Connection;
use crate::formats::perf::NANOSECONDS;
use crate::formats::stream::PacketWriter;
use crate::symbols::Remembered;
use crate::text::{counted, tell};
use crate::trace::description::CODE_MISMATCH;

const EVENT: EventId = EventId::local(0);

/// A guest, and what is known of it before any sample.
pub struct Guest {
    stub: Connection,
    cpus: Cpus,
    ram: Option<RamPages>,
    kernel: Option<Kernel>,
}

impl Guest {
    /// The guest is stopped, as any is that a debugger has just come to.
    pub fn new(mut stub: Connection, kernel: Option<Kernel>) -> Result<Self> {
        let (cpus, ram) = (Cpus::new(&mut stub)?, RamPages::new(&mut stub)?);
        if let Some(Kernel { file, .. }) = &kernel {
            let (path, arch) = (file.path.display(), cpus.arch.name());
            ensure!(file.may_be_for(cpus.arch), "its guest is of {arch}, and {path} is not");
        }
        if ram.is_none() {
            tell("this stub cannot tell RAM from devices, so no stack is read");
        }
        stub.take_stop()?;
        Ok(Self { stub, cpus, ram, kernel })
    }
}

pub struct Sampler {
    guest: Guest,
    writer: PacketWriter<File>,
    /// Each CPU's samples since the last flush, so that they share packets.
    pending: Vec<Vec<Taken>>,
    /// `None` while somebody else keeps the guest stopped.
    running_since: Option<Instant>,
    /// No sample weighs more. A longer wait means that the host stopped us, and perhaps the guest.
    longest_weight: Duration,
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
    pub fn start(guest: Guest, file: File, longest_weight: Duration) -> Result<Self> {
        let mut this = Self {
            pending: guest.cpus.threads.iter().map(|_| Vec::new()).collect(),
            guest,
            writer: PacketWriter::new(file, fastrand::u32(..)),
            running_since: None,
            longest_weight,
            samples: 0,
            ran: Duration::ZERO,
            paused: Duration::ZERO,
        };
        this.describe()?;
        this.resume()?;
        Ok(this)
    }

    fn describe(&mut self) -> Result<()> {
        let flags = Flags::OS | Flags::USER | Flags::PC | Flags::STACK;
        let mut notes: Vec<Data<'_>> = vec![
            Properties::new(self.guest.cpus.arch, SourceKind::Emulator, 0, 0, 0, 0, 0, 0).into(),
            Setup::new(NANOSECONDS, BufferMode::Stream).into(),
            EventInfo::new(EVENT, 0, flags, b"nanoseconds").into(),
        ];
        let kernel = self.guest.kernel.as_ref();
        let remembered = kernel.map(|kernel| Remembered::new(&kernel.file)).transpose()?;
        notes.extend(
            kernel.map(|it| Data::from(record::Kernel::new(it.load_bias, it.file.build_id))),
        );
        notes.extend(remembered.iter().flat_map(Remembered::attributes).map(Data::from));
        notes.into_iter().try_for_each(|note| self.writer.write(&Record::new(None, 1, note)))?;
        self.writer.flush()
    }

    fn resume(&mut self) -> Result<()> {
        self.guest.stub.queue("c");
        self.guest.stub.flush()?;
        self.running_since = Some(Instant::now());
        Ok(())
    }

    /// Takes a sample of each CPU, unless somebody else has stopped the guest.
    pub fn sample(&mut self) -> Result<()> {
        let Guest { stub, cpus, ram, kernel } = &mut self.guest;
        if stub.take_stop()?.is_some() {
            self.running_since = None;
        }
        stub.queue_interrupt();
        let states = cpus.read(stub)?;
        let Some(stopped) = stub.take_stop()? else { return stub.flush() };
        let Some(since) = self.running_since else { return self.resume() };
        let weight = stopped.saturating_duration_since(since).min(self.longest_weight);
        self.ran += weight;

        let mut words = Words::default();
        for (index, (cpu, thread)) in states.iter().zip(&cpus.threads).enumerate() {
            let mut stack = record::Stack::default();
            if let Some(ram) = ram.as_mut().filter(|_| cpu.word_size != 0) {
                let mut memory = Memory::new(stub, ram, cpu, index, thread);
                let is_known = kernel.as_mut().is_some_and(|it| it.is_run_by(cpu, &mut memory));
                stack =
                    words.take(cpu, cpus.arch, kernel.as_ref().filter(|_| is_known), &mut memory);
                memory.finish()?;
            }
            let mut sample = Sample::default();
            (sample.event, sample.weight, sample.pc) =
                (EVENT, weight.as_nanos() as u64, Some(cpu.pc));
            sample.privilege = if cpu.is_user { Privilege::User } else { Privilege::Kernel };
            (sample.masked, sample.halted, sample.space) =
                (cpu.is_masked, cpu.is_halted, cpu.space);
            (sample.stack.link, sample.stack.kernel_frames) = (stack.link, stack.kernel_frames);
            (sample.stack.cut_short, sample.stack.cause) = (stack.cut_short, stack.cause);
            sample.stack.is_unwound = stack.is_unwound;
            let (time, frames, top) =
                (1 + self.ran.as_nanos() as u64, stack.frames.into(), stack.top.into());
            self.pending[index].push(Taken { time, sample, frames, top });
            self.samples += 1;
        }
        self.paused += stopped.elapsed();
        self.resume()
    }

    /// Writes the samples so far.
    pub fn flush(&mut self) -> Result<()> {
        for (cpu, pending) in (0..).zip(&mut self.pending) {
            for Taken { time, sample, frames, top } in pending.drain(..) {
                let mut sample = sample;
                (sample.stack.frames, sample.stack.top) = (&frames, &top);
                self.writer.write(&Record::new(Some(cpu), time, sample))?;
            }
        }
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
        if let Some((kernel, text)) =
            self.guest.kernel.as_ref().and_then(|it| Some((it, it.mismatch()?)))
        {
            let path = kernel.file.path.display();
            tell(format_args!(
                "{path} is not what the guest ran: {text}. Give the build that was booted with \
                 --elf or, if it was relocated, give --load-bias"
            ));
            // Its build id must not keep the right file from being used.
            let notes: [Data<'_>; 2] = [
                record::Kernel::new(kernel.load_bias, &[]).into(),
                Attribute::new(CODE_MISMATCH.as_bytes(), text.as_bytes()).into(),
            ];
            notes
                .into_iter()
                .try_for_each(|note| self.writer.write(&Record::new(None, 1, note)))?;
        }
        Ok(self.writer.finish()?.1)
    }
}
