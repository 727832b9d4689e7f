//! Sends all that the buffers hold, one packet at a time, and leaves it there.

use core::sync::atomic::Ordering;

use super::storage::{Buffers, Sender};
use crate::format::buffer::decode::{Bookmark, Part};
use crate::format::stream::Format;
use crate::ring::snapshot::Snapshot;
use crate::ring::try_lock::{Guard, TryLock};

/// The names and descriptions come again at the end, for a reader that missed them.
#[derive(Clone, Copy)]
enum Step {
    /// After this serial number.
    Names(u32),
    Records(usize),
    NamesAgain(u32),
    Description(usize),
    End,
    Done,
}

pub(super) struct WholeTrace<'a> {
    buffers: &'a dyn Buffers,
    sender: Guard<'a, Sender>,
    step: Step,
    /// What the step is sending, and how far it has got.
    snapshot: Option<Snapshot<'a>>,
    bookmark: Option<Bookmark>,
}

impl<'a> WholeTrace<'a> {
    /// `None` if every sender is in use.
    pub fn new(buffers: &'a dyn Buffers, format: Format) -> Option<Self> {
        let mut sender = buffers.shared().senders.iter().find_map(TryLock::try_lock)?;
        sender.writer.format = format;
        sender.writer.restart(buffers.shared().run.load(Ordering::Relaxed));
        Some(Self { buffers, sender, step: Step::Names(0), snapshot: None, bookmark: None })
    }

    /// What is left of the current packet or line, or else the next. It is empty at the end.
    pub fn unsent(&mut self) -> &[u8] {
        while self.sender.writer.unsent().is_empty() {
            let more = match &mut self.step {
                Step::Done => break,
                Step::End => {
                    self.sender.writer.end();
                    self.step = Step::Done;
                    break;
                }
                Step::Names(sent) | Step::NamesAgain(sent) => {
                    let names = self.buffers.catalog().pin();
                    names.is_some_and(|names| self.sender.writer.fill_names(&names, sent))
                }
                Step::Records(_) | Step::Description(_) => self.fill_records(),
            };
            self.sender.writer.seal();
            if !more {
                self.next_step();
            }
        }
        self.sender.writer.unsent()
    }

    pub fn mark_sent(&mut self, bytes: usize) {
        self.sender.writer.mark_sent(bytes);
    }

    /// Fills the step's next packet, and says whether it may have more.
    fn fill_records(&mut self) -> bool {
        let Some(snapshot) = &self.snapshot else { return false };
        let Sender { room, writer } = &mut *self.sender;
        let entries = room.open(snapshot);
        if let Step::Description(_) = self.step {
            entries.records.limit_to(Part::Description..Part::Older);
        }
        self.bookmark.iter().for_each(|bookmark| entries.records.resume(bookmark));
        let more = writer.fill(entries);
        self.bookmark = Some(entries.records.bookmark());
        more
    }

    #[inline(never)]
    fn next_step(&mut self) {
        let after = |cpu: usize| Some(cpu + 1).filter(|next| *next < self.buffers.cpus());
        self.step = match self.step {
            Step::Names(_) => Step::Records(0),
            Step::Records(cpu) => after(cpu).map_or(Step::NamesAgain(0), Step::Records),
            Step::NamesAgain(_) => Step::Description(0),
            Step::Description(cpu) => after(cpu).map_or(Step::End, Step::Description),
            Step::End | Step::Done => Step::Done,
        };
        (self.snapshot, self.bookmark) = (None, None);
        if let Step::Records(cpu) | Step::Description(cpu) = self.step {
            self.snapshot = self.buffers.ring(cpu).and_then(Snapshot::new);
        }
    }
}

impl dyn Buffers + '_ {
    pub fn write_trace(&self, format: Format, sink: &mut dyn FnMut(&[u8])) {
        let Some(trace) = &mut WholeTrace::new(self, format) else { return };
        while let packet @ [_, ..] = trace.unsent() {
            sink(packet);
            trace.mark_sent(usize::MAX);
        }
    }
}
