//! Sorts the packets of a log whose lines are repeated or out of order into runs.
//!
//! An emulator boots the same way each time, so two runs may share their number and any of their
//! packets. The log is therefore cut wherever a run may begin. Then each part that is not a whole
//! run is joined to an earlier one that it does not contradict.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use hashbrown::HashMap;
use perfmon_core::stream::PacketKind;

use super::runs::HOST;
use super::scanner::{Piece, scan};

/// A part is compared with so many earlier ones, which keeps the time linear.
const MAX_PARTS_BACK: usize = 16;

/// A packet in the temporary file.
#[derive(Clone, Copy)]
struct Stored {
    offset: u64,
    len: u32,
    sequence: u32,
    checksum: Option<[u8; 4]>,
    is_end: bool,
}

/// Packets that can all be of one run, by their sequence numbers.
#[derive(Default)]
struct Part {
    packets: BTreeMap<u32, Stored>,
    /// Where in the temporary file it begins.
    offset: u64,
}

impl Part {
    fn last(&self) -> Option<&Stored> {
        self.packets.values().next_back()
    }

    fn contradicts(&self, packet: &Stored) -> bool {
        match (self.packets.get(&packet.sequence), self.last()) {
            (Some(known), _) => known.checksum != packet.checksum,
            (None, Some(last)) if last.sequence < packet.sequence => last.is_end,
            (None, last) => last.is_some() && packet.is_end,
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        if other.packets.len() > self.packets.len() {
            return other.agrees_with(self);
        }
        !other.packets.values().any(|packet| self.contradicts(packet))
    }

    fn is_whole(&self) -> bool {
        self.last()
            .is_some_and(|last| last.is_end && last.sequence as usize == self.packets.len() - 1)
    }

    fn absorb(&mut self, mut other: Self) {
        if other.packets.len() > self.packets.len() {
            std::mem::swap(&mut self.packets, &mut other.packets);
        }
        self.packets.extend(other.packets);
    }
}

/// The parts that share a run number.
#[derive(Default)]
struct Parts {
    parts: Vec<Part>,
    previous: Option<Stored>,
    /// What has come again since the last new packet. It may turn out to begin the next run.
    repeats: Vec<Stored>,
}

impl Parts {
    fn add(&mut self, packet: Stored) {
        let previous = self.previous.replace(packet).map(|last| (last.sequence, last.checksum));
        if previous == Some((packet.sequence, packet.checksum)) {
            return;
        }
        let restarts = |part: &Part| packet.sequence == 0 && part.packets.contains_key(&0);
        match self.parts.last_mut().filter(|part| !restarts(part) && !part.contradicts(&packet)) {
            Some(part) => match part.packets.insert(packet.sequence, packet) {
                Some(_) => self.repeats.push(packet),
                None => self.repeats.clear(),
            },
            None => {
                // A run's first two lines may have been swapped.
                let swapped = self
                    .repeats
                    .last()
                    .filter(|last| packet.sequence == 0 && last.sequence == 1 && !last.is_end);
                let earlier =
                    self.repeats.iter().filter(|one| one.sequence < packet.sequence && !one.is_end);
                let packets = earlier.chain(swapped).chain([&packet]);
                let packets = packets.map(|packet| (packet.sequence, *packet)).collect();
                self.parts.push(Part { packets, offset: packet.offset });
                self.repeats.clear();
            }
        }
    }

    /// Adds the runs, and says whether one of them may have been two.
    fn join(mut self, runs: &mut Vec<Part>) -> bool {
        let mut in_doubt = false;
        while let Some(part) = self.parts.pop() {
            let mut earlier = self.parts.iter_mut().rev().take(MAX_PARTS_BACK);
            match earlier.find(|earlier| !part.is_whole() && earlier.agrees_with(&part)) {
                Some(earlier) => {
                    in_doubt |= part.packets.contains_key(&0);
                    earlier.absorb(part);
                }
                None => runs.push(part),
            }
        }
        in_doubt
    }
}

/// Every run of a log, in the order in which they begin.
pub struct Sorted {
    packets: File,
    runs: Vec<Part>,
}

impl Sorted {
    pub fn new(log: impl Read, notices: &mut Vec<String>) -> Result<Self> {
        let (mut packets, mut offset) = (BufWriter::new(tempfile::tempfile()?), 0);
        let mut by_number = HashMap::<u32, Parts>::new();
        scan(log, &mut |piece| {
            let Piece::Packet(packet) = piece else { return Ok(()) };
            if packet.cpu() == Some(HOST) {
                return Ok(());
            }
            let bytes = packet.bytes();
            by_number.entry(packet.run()).or_default().add(Stored {
                offset,
                len: bytes.len() as u32,
                sequence: packet.sequence(),
                checksum: bytes.last_chunk().copied(),
                is_end: packet.kind() == PacketKind::End,
            });
            offset += bytes.len() as u64;
            Ok(packets.write_all(bytes)?)
        })?;
        let (mut runs, mut in_doubt) = (Vec::new(), false);
        by_number.into_values().for_each(|parts| in_doubt |= parts.join(&mut runs));
        runs.sort_by_key(|run| run.offset);
        if in_doubt {
            notices.push(
                "part of a trace comes again from its start, and counts once; if that was another \
                 boot, it printed nothing that tells it from the first"
                    .into(),
            );
        }
        Ok(Self { packets: packets.into_inner()?, runs })
    }

    pub fn count(&self) -> u32 {
        self.runs.len() as u32
    }

    /// A stream of just one run, counted from 1, with each packet once and in order.
    pub fn stream_of(&self, run: u32) -> Result<File> {
        let (mut stream, mut bytes) = (BufWriter::new(tempfile::tempfile()?), Vec::new());
        for packet in self.runs[run as usize - 1].packets.values() {
            bytes.resize(packet.len as usize, 0);
            self.packets.read_exact_at(&mut bytes, packet.offset)?;
            stream.write_all(&bytes)?;
        }
        Ok(stream.into_inner()?)
    }
}
