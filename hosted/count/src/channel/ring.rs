//! The shared memory: a header, a ring of descriptions of code, and a ring of events for each of
//! QEMU's threads, which is called a lane. Each ring has one writer and one reader.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Words that different threads write lie this far apart, so that they share no cache line.
const APART: usize = 32;
const FAILURE: usize = 4;

/// What a machine is like, which decides the size of its shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// An index into [`TARGETS`](super::TARGETS).
    pub target: u32,
    pub cpus: u32,
    pub lanes: u32,
    pub reads_registers: bool,
}

impl Layout {
    /// A power of two, with room for some milliseconds unless there are many lanes.
    fn ring_words(&self) -> usize {
        if self.lanes <= 16 { 1 << 19 } else { 1 << 16 }
    }

    fn ring_start(&self, ring: usize) -> usize {
        APART + ring * (2 * APART + self.ring_words())
    }

    pub fn words(&self) -> usize {
        self.ring_start(1 + self.lanes as usize)
    }

    pub fn to_words(self) -> [u32; 4] {
        [self.target, self.cpus, self.lanes, self.reads_registers.into()]
    }
}

/// Why the plugin has stopped telling what the guest does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    TooMuchCode = 1,
    /// CPUs that were said to share a thread do not.
    SeveralThreads,
    NoRegisters,
}

#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub layout: Layout,
    words: &'a [AtomicU32],
}

impl<'a> Shared<'a> {
    /// `None` unless `words` begin with a layout that they have room for.
    pub fn new(words: &'a [AtomicU32]) -> Option<Self> {
        let [target, cpus, lanes, registers] =
            words.first_chunk()?.each_ref().map(|word| word.load(Relaxed));
        let layout = Layout { target, cpus, lanes, reads_registers: registers != 0 };
        let is_sound = cpus <= super::MAX_CPUS && (1..=cpus).contains(&lanes);
        (is_sound && layout.words() <= words.len()).then_some(Self { layout, words })
    }

    pub fn fail(&self, failure: Failure) {
        self.words.get(FAILURE).inspect(|word| word.store(failure as u32, Relaxed));
    }

    pub fn failure(&self) -> Option<Failure> {
        let code = self.words.get(FAILURE)?.load(Relaxed);
        let all = [Failure::TooMuchCode, Failure::SeveralThreads, Failure::NoRegisters];
        all.into_iter().find(|failure| *failure as u32 == code)
    }

    pub fn code(&self) -> Option<Ring<'a>> {
        self.ring(0)
    }

    pub fn lane(&self, lane: u32) -> Option<Ring<'a>> {
        self.ring(1 + lane as usize).filter(|_| lane < self.layout.lanes)
    }

    fn ring(&self, ring: usize) -> Option<Ring<'a>> {
        let all = self.words.get(self.layout.ring_start(ring)..self.layout.ring_start(ring + 1))?;
        Some(Ring { head: all.first()?, tail: all.get(APART)?, words: all.get(2 * APART..)? })
    }
}

/// Positions count words from the start, and wrap.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    head: &'a AtomicU32,
    tail: &'a AtomicU32,
    words: &'a [AtomicU32],
}

impl Ring<'_> {
    /// The position up to which it is written.
    pub fn head(&self) -> u32 {
        self.head.load(Acquire)
    }

    /// The position up to which it is read.
    pub fn tail(&self) -> u32 {
        self.tail.load(Acquire)
    }

    #[inline]
    fn word(&self, position: u32) -> Option<&AtomicU32> {
        self.words.get(position as usize & self.words.len().wrapping_sub(1))
    }
}

pub struct Writer<'a> {
    ring: Ring<'a>,
    head: u32,
}

impl<'a> Writer<'a> {
    pub fn new(ring: Ring<'a>) -> Self {
        Self { ring, head: ring.head() }
    }

    pub fn has_room_for(&self, words: usize) -> bool {
        self.head.wrapping_sub(self.ring.tail()) as usize + words <= self.ring.words.len()
    }

    /// The reader sees all of `words` or none, even if this process is killed.
    #[inline]
    pub fn write(&mut self, words: &[u32]) {
        for word in words {
            self.ring.word(self.head).inspect(|slot| slot.store(*word, Relaxed));
            self.head = self.head.wrapping_add(1);
        }
        self.ring.head.store(self.head, Release);
    }
}

/// Reads what a ring held when this was made.
#[derive(Clone)]
pub struct Reader<'a> {
    ring: Ring<'a>,
    tail: u32,
    head: u32,
}

impl<'a> Reader<'a> {
    pub fn new(ring: Ring<'a>) -> Self {
        let (tail, head) = (ring.tail(), ring.head());
        let len = head.wrapping_sub(tail).min(ring.words.len() as u32);
        Self { ring, tail, head: tail.wrapping_add(len) }
    }

    pub fn position(&self) -> u32 {
        self.tail
    }

    pub fn is_empty(&self) -> bool {
        self.tail == self.head
    }

    /// Gives the room of the words so far back to the writer. The next reader begins here.
    pub fn release(&self) {
        self.ring.tail.store(self.tail, Release);
    }
}

impl Iterator for Reader<'_> {
    type Item = u32;

    #[inline]
    fn next(&mut self) -> Option<u32> {
        let word = self.ring.word(self.tail).filter(|_| self.tail != self.head)?;
        self.tail = self.tail.wrapping_add(1);
        Some(word.load(Relaxed))
    }
}
