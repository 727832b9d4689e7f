//! The longest stretches with interrupts masked.

use hashbrown::HashMap;

use crate::blocks::BlockId;
use crate::tree::StackId;

/// An instruction, and where it ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub(crate) stack: StackId,
    pub(crate) block: BlockId,
    /// Its address.
    pub address: u64,
}

/// Instructions that one CPU ran with interrupts masked all the while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// The CPU.
    pub cpu: u16,
    /// How many there were.
    pub instructions: u64,
    /// The instruction that masked, or the first of a handler.
    pub from: Point,
    /// The one that unmasked.
    pub to: Point,
}

/// Only a stretch that is the longest so far between its two ends is passed on.
#[derive(Debug, Default)]
pub struct Stretches {
    longest: HashMap<(u16, BlockId, BlockId), u64>,
    new: HashMap<(u16, BlockId, BlockId), Stretch>,
}

impl Stretches {
    pub fn add(&mut self, stretch: Stretch) {
        let ends = (stretch.cpu, stretch.from.block, stretch.to.block);
        let longest = self.longest.entry(ends).or_default();
        if stretch.instructions > *longest {
            *longest = stretch.instructions;
            self.new.insert(ends, stretch);
        }
    }

    pub fn take_new(&mut self) -> Vec<Stretch> {
        let mut new: Vec<_> = self.new.drain().collect();
        new.sort_unstable_by_key(|(ends, _)| *ends);
        new.into_iter().map(|(_, stretch)| stretch).collect()
    }
}
