//! Reads the events of QEMU's threads in about the order in which they happened.
//!
//! The order matters only where a task moves to another CPU, and there the plugin says what to wait for.

use crate::blocks::Oracle;
use crate::channel::{Code, Event, Fingerprint, Reader, Shared};
use crate::follower::{Follower, Phase};

#[derive(Debug)]
struct Lane {
    cpu: u32,
    ticket: u32,
    /// Another lane, and how far that has to be read before this goes on.
    waits_for: Option<(usize, u32)>,
}

#[derive(Debug)]
pub struct Lanes(Vec<Lane>);

/// Whether `one` is before `other`, of two numbers that wrap.
fn is_before(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}

impl Lanes {
    pub fn new(lanes: u32) -> Self {
        Self((0..lanes).map(|cpu| Lane { cpu, ticket: 0, waits_for: None }).collect())
    }

    /// Reads what `shared` holds now, or until a slice is due. Returns whether there were any events,
    /// or `None` if they made no sense.
    pub fn read(
        &mut self,
        shared: Shared<'_>,
        follower: &mut Follower,
        oracle: &mut dyn Oracle,
    ) -> Option<bool> {
        let readers = (0..self.0.len()).map(|lane| shared.lane(lane as u32).map(Reader::new));
        let mut readers: Vec<_> = readers.collect::<Option<_>>()?;
        // A block is described before it runs, so these events need none that comes later.
        let mut descriptions = Reader::new(shared.code()?);
        while let Some(first) = descriptions.next() {
            if first == Fingerprint::MARK {
                follower.add_fingerprint(Fingerprint::from_words(&mut descriptions));
            } else {
                let words =
                    [first].into_iter().chain(&mut descriptions).take(Code::words_in(first));
                follower.add_code(Code::from_words(&Vec::from_iter(words))?, oracle)?;
            }
        }
        descriptions.release();

        let mut has_read = false;
        while let Some(index) = self.next_lane(&readers) {
            self.0[index].read_chunk(&mut readers[index], follower)?;
            readers[index].release();
            has_read = true;
            if follower.is_slice_due() {
                break;
            }
        }
        Some(has_read)
    }

    fn next_lane(&self, readers: &[Reader<'_>]) -> Option<usize> {
        let is_reached = |(lane, position): (usize, u32)| {
            readers.get(lane).is_none_or(|reader| !is_before(reader.position(), position))
        };
        let ready = (self.0.iter().enumerate()).filter(|(index, lane)| {
            !readers[*index].is_empty() && lane.waits_for.is_none_or(is_reached)
        });
        let first = ready.reduce(|a, b| if is_before(b.1.ticket, a.1.ticket) { b } else { a });
        first.map(|(index, _)| index)
    }
}

impl Lane {
    fn read_chunk(&mut self, reader: &mut Reader<'_>, follower: &mut Follower) -> Option<()> {
        self.waits_for = None;
        follower.switch_to(self.cpu)?;
        loop {
            let is_over = follower.phase() == Phase::After;
            let Some(first) = (if is_over { reader.next() } else { follower.follow_usual(reader) })
            else {
                break;
            };
            let second = if Event::is_long(first) { reader.next()? } else { 0 };
            match Event::from_words(first, second)? {
                Event::Cpu(cpu) => {
                    self.cpu = cpu;
                    follower.switch_to(cpu)?;
                }
                Event::Ticket(ticket) => {
                    self.ticket = ticket;
                    break;
                }
                Event::After { lane, position } => {
                    self.waits_for = Some((lane as usize, position));
                    break;
                }
                _ if is_over => {}
                event => follower.follow(event)?,
            }
            if follower.must_slice {
                break;
            }
        }
        Some(())
    }
}
