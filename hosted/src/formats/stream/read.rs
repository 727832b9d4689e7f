//! Reads our own stream.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::Read;

use anyhow::{Result, bail, ensure};
use hashbrown::HashSet;
use perfmon_core::DecodeErrorKind;
use perfmon_core::record::{Data, Hole, Record};
use perfmon_core::stream::{Decoder, MAGIC, PacketKind, VERSION};

use super::PacketWriter;
use super::runs::{HOST, Place, Runs};
use super::scanner::{Piece, scan};
use super::sort::Sorted;
use crate::os::files::decoded;
use crate::text::counted;
use crate::trace::{Damage, Pass, Sink, Source};

pub struct Stream {
    file: File,
    run: u32,
    /// The run's description as a stream of its own, with each record once.
    description: Vec<u8>,
}

/// What a first reading finds, if it takes the packets in the order in which they lie.
struct Survey {
    runs: u32,
    /// There is one run, or each is whole, so no packet can be out of its place.
    in_order: bool,
    bad: u64,
    newer: Option<u32>,
    /// Of the wanted run, or else the last.
    description: Vec<u8>,
}

impl Survey {
    fn of(file: &File, wanted: Option<u32>) -> Result<Self> {
        let (mut runs, mut decoder) = (Runs::default(), Box::<Decoder>::default());
        let (mut description, mut seen) = (PacketWriter::new(Vec::new(), 0), HashSet::new());
        let (mut bad, mut newer, mut all_whole) = (0, None, true);
        let hasher = std::hash::RandomState::new();
        scan(decoded(file)?, &mut |piece| {
            let packet = match piece {
                Piece::Packet(packet) => packet,
                Piece::Bad(kind) => {
                    bad += 1;
                    if let DecodeErrorKind::NewerVersion(version) = kind {
                        newer = Some(version);
                    }
                    return Ok(());
                }
                Piece::Other(_) => return Ok(()),
            };
            if runs.count != 0 && runs.place(&packet) == Place::FirstOfRun {
                all_whole &= runs.is_whole();
            }
            if runs.advance(&packet) == Place::FirstOfRun && wanted.is_none() {
                (description, seen) = (PacketWriter::new(Vec::new(), 0), HashSet::new());
            }
            if packet.kind() == PacketKind::Description
                && wanted.is_none_or(|run| run == runs.count)
            {
                // The data pass reports a malformed packet.
                let _ = decoder.decode(&packet, |record| {
                    let new = record.data.is_description() && seen.insert(hasher.hash_one(record));
                    let cpu = record.cpu.filter(|cpu| *cpu != HOST);
                    if new {
                        description.write(&Record::new(cpu, record.time, record.data))
                    } else {
                        Ok(())
                    }
                })?;
            }
            Ok(())
        })?;
        Ok(Self {
            runs: runs.count,
            in_order: runs.count <= 1 || all_whole && runs.is_whole(),
            bad,
            newer,
            description: description.finish()?.0,
        })
    }
}

impl Stream {
    /// `None` if `file` has nothing that looks like a packet.
    pub fn open(
        file: File,
        wanted: Option<u32>,
        notices: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let Survey { runs, in_order, bad, newer, description } = Survey::of(&file, wanted)?;
        let sorted = if in_order { None } else { Some(Sorted::new(decoded(&file)?, notices)?) };
        let runs = sorted.as_ref().map_or(runs, Sorted::count);
        if let Some(version) = newer.or(claimed_version(&file).filter(|_| runs == 0)) {
            let message = format!(
                "it holds a trace of format version {version}, which is newer than this perfmon \
                 reads ({VERSION}); upgrade perfmon"
            );
            ensure!(runs != 0, message);
            notices.push(message);
        }
        match (runs, wanted) {
            (0, _) if bad == 0 => return Ok(None),
            (0, _) => bail!("it holds {} of a trace, and none is whole", counted(bad, "packet")),
            (count, Some(run)) => ensure!(run <= count, "there is no run {run}: it holds {count}"),
            (1, None) => {}
            (count, None) => notices
                .push(format!("reading the last of {count} runs; choose another with --run N")),
        }
        let run = wanted.unwrap_or(runs);
        let Some(sorted) = sorted else { return Ok(Some(Self { file, run, description })) };
        let file = sorted.stream_of(run)?;
        let description = Survey::of(&file, Some(1))?.description;
        Ok(Some(Self { file, run: 1, description }))
    }
}

/// The version that the file's first bytes claim, if it is newer than ours.
fn claimed_version(file: &File) -> Option<u32> {
    let mut head = [0; MAGIC.len() + 1];
    decoded(file).ok()?.read_exact(&mut head).ok()?;
    let [magic @ .., version] = head;
    (magic == MAGIC && version > VERSION).then_some(version.into())
}

impl Source for Stream {
    fn read(&mut self, pass: Pass, sink: Sink<'_>) -> Result<Damage> {
        let (input, run): (Box<dyn Read>, _) = match pass {
            Pass::Description => (Box::new(&self.description[..]), 1),
            Pass::Data => (Box::new(decoded(&self.file)?), self.run),
        };
        let (mut runs, mut decoder, mut damage) =
            (Runs::default(), Box::<Decoder>::default(), Damage::default());
        let mut reported = 0;
        scan(input, &mut |piece| {
            let Piece::Packet(packet) = piece else { return Ok(()) };
            if runs.count == run && runs.place(&packet) == Place::FirstOfRun {
                runs.add_damage(&mut damage);
            }
            if runs.advance(&packet) == Place::Repeat || runs.count != run {
                return Ok(());
            }
            if let packets @ 1.. = runs.missing_packets() - reported {
                reported += packets;
                sink(&Record::new(None, 0, Hole::new(packets)))?;
            }
            let decoded = decoder.decode(&packet, |record| {
                if let Data::Sample(_) = record.data {
                    runs.count_sample();
                }
                sink(record)
            });
            if let Err(error) = decoded? {
                damage.add(format_args!("packet {} is {error}", packet.sequence()));
                sink(&Record::new(None, 0, Hole::new(1)))?;
            }
            Ok(())
        })?;
        if runs.count == run {
            runs.add_damage(&mut damage);
        }
        Ok(damage)
    }
}
