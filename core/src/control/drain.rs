//! Sends a trace away while it is being collected.

use core::fmt;
use core::sync::atomic::Ordering;

use super::Controller;
use super::storage::Request;
use crate::error::Error;
use crate::format::buffer::Buffer;
use crate::format::buffer::layout::{Gap, Load, header};
use crate::format::record::BufferMode;
use crate::format::stream::{Format, PacketWriter};
use crate::ring::Snapshot;
use crate::source::driver::Pmu;

/// The description is sent again after this many packets, or as many as it takes itself times
/// eight, so that a reader can join at any point.
const REPEAT_PACKETS: u32 = 64;

/// Why [`Drain::poll`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DrainStatus {
    /// Everything that was due has been sent.
    Idle,
    /// The sink took no more, or a [`Trace`](crate::Trace) holds the records. Poll again later.
    Blocked,
    /// The trace is closed and has been sent to its end.
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Names,
    Describe(usize),
    /// Sends a CPU's records, until as many bytes have gone as its buffer holds.
    Records {
        cpu: usize,
        sent: usize,
    },
    /// Another reader holds the records that were to be sent.
    Held {
        cpu: usize,
        sent: usize,
    },
    /// Sends a stopped CPU's last loss and its totals.
    Totals(usize),
    End,
    Done,
}

/// The one reader of a trace in [`BufferMode::Stream`]. Made by [`Controller::drain`].
///
/// It may run on any CPU, and never makes an interrupt wait. It holds one packet, about 5 KiB.
pub struct Drain<'a, P: Pmu + 'static, const CPUS: usize, const PAGES: usize> {
    controller: &'a Controller<P, CPUS, PAGES>,
    /// Keeps `create` from replacing the trace.
    request: spin::RwLockReadGuard<'a, Request>,
    writer: PacketWriter,
    /// How much of the sealed packet the sink has taken.
    taken: usize,
    step: Step,
    names_sent: usize,
    described: [bool; CPUS],
    packets_since_description: u32,
    description_packets: u32,
    deadline: u64,
    /// This round sends every record, due or not.
    flushing: bool,
    closed: bool,
    last_round: bool,
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Opens the stream of the trace that [`create`](Self::create) set up.
    ///
    /// # Errors
    /// If that trace is not in [`BufferMode::Stream`], or has a drain already.
    pub fn drain(&self, format: Format) -> Result<Drain<'_, P, CPUS, PAGES>, Error> {
        let request = self.storage.request.try_read().ok_or(Error::Busy)?;
        if request.config.buffer_mode() != BufferMode::Stream {
            return Err(Error::NotStreaming);
        }
        if self.storage.draining.swap(true, Ordering::Acquire) {
            return Err(Error::Busy);
        }
        Ok(Drain {
            controller: self,
            request,
            writer: PacketWriter::new(format, self.storage.run.load(Ordering::Relaxed)),
            taken: 0,
            step: Step::Names,
            names_sent: 0,
            described: [false; CPUS],
            packets_since_description: 0,
            description_packets: 0,
            deadline: 0,
            flushing: false,
            closed: false,
            last_round: false,
        })
    }

    /// How many bytes of `cpu`'s buffer hold no record.
    pub fn space_available(&self, cpu: usize) -> usize {
        let Some(ring) = self.storage.cpus.get(cpu).map(super::PerCpu::ring) else { return 0 };
        let Some(snapshot) = Snapshot::new(ring) else { return 0 };
        let used: usize = snapshot.buffer().record_bytes().iter().map(|run| run.len()).sum();
        (ring.descriptor.capacity.load() as usize - header::WORDS) * 4 - used
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Drain<'_, P, CPUS, PAGES> {
    /// Sends the records that are due: those past the [commit](crate::Config::set_commit) level
    /// or deadline. It visits each CPU once, so it returns however fast they write.
    ///
    /// `sink` is offered the rest of one packet or line, and returns how many bytes it took. When
    /// it takes none, this returns at once.
    pub fn poll(&mut self, mut sink: impl FnMut(&[u8]) -> usize) -> DrainStatus {
        loop {
            while let Some(rest @ [_, ..]) = self.writer.sealed().get(self.taken..) {
                match sink(rest) {
                    0 => return DrainStatus::Blocked,
                    taken => self.taken += taken.min(rest.len()),
                }
            }
            self.taken = 0;
            self.writer.clear();
            self.step = match self.step {
                Step::Names => self.send_names(),
                Step::Describe(cpu) => self.describe(cpu),
                Step::Records { cpu, sent } => self.send_records(cpu, sent),
                Step::Held { cpu, sent } => {
                    self.step = Step::Records { cpu, sent };
                    return DrainStatus::Blocked;
                }
                Step::Totals(cpu) => self.send_totals(cpu),
                Step::End if self.last_round => {
                    self.writer.end();
                    Step::Done
                }
                Step::End => {
                    self.step = Step::Names;
                    if !self.is_over() {
                        return DrainStatus::Idle;
                    }
                    Step::Names
                }
                Step::Done => return DrainStatus::Done,
            };
        }
    }

    /// Says that no CPU will be started again. Once all have stopped, [`poll`](Self::poll) sends
    /// the rest, with the totals, and returns [`DrainStatus::Done`].
    pub fn close(&mut self) {
        self.closed = true;
    }

    fn is_over(&self) -> bool {
        self.closed && !(0..CPUS).any(|cpu| self.controller.is_started(cpu))
    }

    fn snapshot(&self, cpu: usize) -> Option<Snapshot<'static>> {
        Snapshot::new(self.controller.storage.cpus.get(cpu)?.ring())
    }

    /// Begins a round.
    fn send_names(&mut self) -> Step {
        let over = self.is_over();
        let repeat =
            self.packets_since_description >= REPEAT_PACKETS.max(8 * self.description_packets);
        if repeat || over && !self.last_round {
            (self.names_sent, self.described) = (0, [false; CPUS]);
            (self.packets_since_description, self.description_packets) = (0, 0);
        }
        self.last_round |= over;

        let names = self.controller.storage.catalog.buffer(self.names_sent);
        if let Some(filled) = self.writer.fill(names.records()) {
            self.writer.seal();
            self.names_sent = filled.position;
            self.description_packets += 1;
            return Step::Names;
        }
        let (now, rate) = (self.controller.pmu.now(), self.controller.pmu.ticks_per_second());
        self.flushing = self.last_round || now >= self.deadline;
        if self.flushing {
            self.deadline = now.saturating_add(self.request.config.options.commit_ticks(rate));
        }
        Step::Describe(0)
    }

    fn describe(&mut self, cpu: usize) -> Step {
        let snapshot = self.snapshot(cpu);
        let Some(described) = self.described.get_mut(cpu) else { return Step::End };
        let Some(snapshot) = snapshot else { return Step::Describe(cpu + 1) };
        if !core::mem::replace(described, true) {
            self.writer.seal_all(snapshot.buffer().description_only());
            self.description_packets += 1;
        }
        let ring = self.controller.storage.cpus.get(cpu).map(super::PerCpu::ring);
        let due = ring.is_some_and(|ring| ring.descriptor.due.replace(1, 0));
        if due || self.flushing { Step::Records { cpu, sent: 0 } } else { Step::Describe(cpu + 1) }
    }

    fn send_records(&mut self, cpu: usize, sent: usize) -> Step {
        let next_cpu = if self.last_round { Step::Totals(cpu) } else { Step::Describe(cpu + 1) };
        let Some(snapshot) = self.snapshot(cpu) else { return next_cpu };
        // Loss that has found no room yet is sent from its place in the buffer, or at the end.
        let buffer = Buffer { after: Gap::NONE, stop: None, ..snapshot.buffer() };
        let Some(filled) = self.writer.fill(buffer.records().without_description()) else {
            return next_cpu;
        };
        if !snapshot.consume(filled.position, filled.task) {
            return Step::Held { cpu, sent };
        }
        self.writer.seal();
        self.packets_since_description += 1;
        let sent = sent + filled.bytes;
        let more = filled.more
            && (self.last_round || sent < self.request.pages * crate::format::buffer::PAGE_SIZE);
        if more { Step::Records { cpu, sent } } else { next_cpu }
    }

    fn send_totals(&mut self, cpu: usize) -> Step {
        if let Some(snapshot) = self.snapshot(cpu) {
            self.writer.seal_all(Buffer { description: &[], ..snapshot.buffer() });
        }
        Step::Describe(cpu + 1)
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Drop for Drain<'_, P, CPUS, PAGES> {
    fn drop(&mut self) {
        self.controller.storage.draining.store(false, Ordering::Release);
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> fmt::Debug for Drain<'_, P, CPUS, PAGES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drain").field("closed", &self.closed).finish_non_exhaustive()
    }
}
