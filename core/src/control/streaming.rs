//! Sends a trace away while it is being collected.
//!
//! Each round sends the names that are new, and then visits every CPU once.

use core::sync::atomic::Ordering;

use super::engine::Engine;
use super::room::Room;
use super::storage::{Progress, Sender, Step, Stream};
use crate::error::Error;
use crate::format::buffer::decode::Part;
use crate::format::buffer::layout::Load;
use crate::format::record::BufferMode;
use crate::format::stream::Format;
use crate::format::stream::writer::PacketWriter;
use crate::ring::catalog::Pinned;

/// The description is sent again after this many packets, or as many as it takes itself times
/// eight, so that a reader can join at any point.
const REPEAT_PACKETS: u32 = 64;

/// A stop that interrupted another call is done when that call goes on. After a panic it never
/// does, so a closed drain waits this many polls for the totals, and then ends without them.
const MOST_WAITS: u32 = 4096;

/// Why [`Drain::poll`](crate::Drain::poll) returned.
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

impl dyn Engine + '_ {
    /// Takes the stream for a drain, which has to give it back with [`release_stream`].
    ///
    /// [`release_stream`]: Self::release_stream
    pub fn open_stream(&self, format: Format) -> Result<(), Error> {
        let shared = self.buffers().shared();
        let request = shared.request.try_read().ok_or(Error::Busy)?;
        if request.config.buffer_mode() != BufferMode::Stream {
            return Err(Error::NotStreaming);
        }
        let mut stream = shared.stream.try_lock().ok_or(Error::Busy)?;
        if shared.draining.swap(true, Ordering::Acquire) {
            return Err(Error::Busy);
        }
        let Stream { sender: Sender { writer, .. }, progress } = &mut *stream;
        let resumed = || self.buffers().rings().any(|ring| ring.is_running() || !ring.is_empty());
        if progress.step == Step::Unopened || progress.step == Step::Done && resumed() {
            let descriptions = progress.descriptions.wrapping_add(1);
            *progress = Progress { step: Step::Names, descriptions, ..Progress::UNOPENED };
            writer.restart(shared.run.load(Ordering::Relaxed));
        }
        writer.format = format;
        Ok(())
    }

    pub fn release_stream(&self) {
        self.buffers().shared().draining.store(false, Ordering::Release);
    }

    /// `closed` says that no CPU will be started again.
    pub fn poll_stream(&self, closed: bool, sink: &mut dyn FnMut(&[u8]) -> usize) -> DrainStatus {
        let Some(mut stream) = self.buffers().shared().stream.try_lock() else {
            return DrainStatus::Blocked;
        };
        let Stream { sender: Sender { room, writer }, progress } = &mut *stream;
        let mut round = Round { engine: self, room, writer, progress, closed };
        loop {
            while let unsent @ [_, ..] = round.writer.unsent() {
                match sink(unsent) {
                    0 => return DrainStatus::Blocked,
                    taken => round.writer.mark_sent(taken),
                }
            }
            if let Some(status) = round.take_step() {
                return status;
            }
        }
    }
}

struct Round<'a> {
    engine: &'a dyn Engine,
    room: &'a mut Room,
    writer: &'a mut PacketWriter,
    progress: &'a mut Progress,
    closed: bool,
}

impl Round<'_> {
    /// Seals at most one packet. It returns a status if the poll is over.
    #[inline(always)]
    fn take_step(&mut self) -> Option<DrainStatus> {
        self.progress.step = match self.progress.step {
            Step::Names => self.send_names(),
            Step::Describe(cpu) => self.describe(cpu),
            Step::Records { cpu, sent } => match self.send_records(cpu, sent) {
                Some(next) => next,
                None => return Some(DrainStatus::Blocked),
            },
            Step::Totals(cpu) => self.send_totals(cpu),
            Step::End if self.progress.last_round => {
                self.writer.end();
                Step::Done
            }
            Step::End if self.is_over() => Step::Names,
            Step::End => {
                let stopping =
                    (0..self.engine.buffers().cpus()).any(|cpu| self.engine.is_stopping(cpu));
                self.progress.waits =
                    if stopping { self.progress.waits.saturating_add(1) } else { 0 };
                self.progress.step = Step::Names;
                return Some(DrainStatus::Idle);
            }
            Step::Done | Step::Unopened => return Some(DrainStatus::Done),
        };
        None
    }

    fn is_over(&self) -> bool {
        let is_over = |cpu| {
            !self.engine.buffers().is_started(cpu)
                || self.progress.waits >= MOST_WAITS && self.engine.is_stopping(cpu)
        };
        self.closed && (0..self.engine.buffers().cpus()).all(is_over)
    }

    #[inline(never)]
    fn send_names(&mut self) -> Step {
        let (over, shared) = (self.is_over(), self.engine.buffers().shared());
        let (progress, names) = (&mut *self.progress, self.engine.buffers().catalog().pin());
        let epoch = names.as_ref().map_or(progress.names_epoch, |names| names.epoch);
        // A live name is known to hold only up to the epoch in which it was last sent.
        let repeat_after = match epoch == progress.names_epoch {
            true => REPEAT_PACKETS.max(8 * progress.description_packets),
            false => 4 * progress.description_packets,
        };
        if progress.packets_since_description > repeat_after || over && !progress.last_round {
            progress.descriptions = progress.descriptions.wrapping_add(1);
            (progress.packets_since_description, progress.description_packets) = (0, 0);
            (progress.names_sent, progress.names_goal, progress.names_epoch) = (0, 0, epoch);
        }
        progress.last_round |= over;
        if progress.names_goal == 0 {
            progress.names_goal = names.as_ref().map_or(0, Pinned::last_serial);
        }

        if names.is_some_and(|names| self.writer.fill_names(&names, &mut progress.names_sent)) {
            self.writer.seal();
            progress.description_packets += 1;
            // Names may come faster than they go, and must not keep the records waiting for ever.
            if progress.names_sent < progress.names_goal {
                return Step::Names;
            }
        }
        progress.names_goal = 0;
        let (now, rate) = (self.engine.now(), self.engine.ticks_per_second());
        progress.flushing = progress.last_round || now >= progress.deadline;
        if let Some(request) = shared.request.try_read().filter(|_| progress.flushing) {
            progress.deadline = now.saturating_add(request.config.options.commit_ticks(rate));
        }
        Step::Describe(0)
    }

    #[inline(never)]
    fn describe(&mut self, cpu: usize) -> Step {
        let Some(ring) = self.engine.buffers().ring(cpu) else { return Step::End };
        let Some(snapshot) = self.engine.buffers().snapshot(cpu) else {
            return Step::Describe(cpu + 1);
        };
        if ring.descriptor.described.load() != self.progress.descriptions {
            ring.descriptor.described.set(self.progress.descriptions);
            let entries = self.room.open(&snapshot);
            entries.records.limit_to(Part::Description..Part::Older);
            self.writer.fill_all(entries);
            self.writer.seal();
            self.progress.description_packets += 1;
        }
        let due = ring.descriptor.due.replace(1, 0) || self.progress.flushing;
        if due { Step::Records { cpu, sent: 0 } } else { Step::Describe(cpu + 1) }
    }

    /// `None` if another reader holds the records.
    #[inline(never)]
    fn send_records(&mut self, cpu: usize, sent: usize) -> Option<Step> {
        let last_round = self.progress.last_round;
        let next_cpu = if last_round { Step::Totals(cpu) } else { Step::Describe(cpu + 1) };
        let Some(snapshot) = self.engine.buffers().snapshot(cpu) else { return Some(next_cpu) };
        let entries = self.room.open(&snapshot);
        // Loss that has found no room yet is sent from its place in the buffer, or at the end.
        entries.records.limit_to(Part::Older..Part::Unrecorded);
        let Some(filled) = self.writer.fill_groups(entries) else { return Some(next_cpu) };
        let capacity = snapshot.capacity();
        if !snapshot.consume(filled.position, filled.in_force) {
            self.writer.discard();
            return None;
        }
        let sent = sent + filled.bytes;
        let more = filled.more && (last_round || sent < capacity);
        self.writer.seal();
        self.progress.packets_since_description += 1;
        Some(if more { Step::Records { cpu, sent } } else { next_cpu })
    }

    #[inline(never)]
    fn send_totals(&mut self, cpu: usize) -> Step {
        if let Some(snapshot) = self.engine.buffers().snapshot(cpu) {
            let entries = self.room.open(&snapshot);
            entries.records.limit_to(Part::Unrecorded..Part::End);
            self.writer.fill_all(entries);
            self.writer.seal();
        }
        Step::Describe(cpu + 1)
    }
}
