//! Counts samples by their raw stacks, so that memory follows the distinct ones.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use perfmon_core::EventId;
use perfmon_core::record::{Address, Privilege, Sample, Stack};
use zerocopy::IntoBytes;

use super::Tally;
use crate::symbols::Origin;
use crate::trace::description::{Layout, NameId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub pc: u64,
    link: Option<u64>,
    layout: Layout,
    pub task_name: Option<NameId>,
    kernel_frames: u32,
    pub event: EventId,
    privilege: Privilege,
    pub cut_short: bool,
}

pub struct Entry {
    pub key: Key,
    pub tally: Tally,
    frames: Range<usize>,
    hash: u64,
}

impl Entry {
    pub fn origin(&self) -> Origin {
        Origin { layout: self.key.layout, privilege: self.key.privilege }
    }
}

#[derive(Default)]
pub struct Stacks {
    pub entries: Vec<Entry>,
    frames: Vec<Address>,
    index: HashTable<usize>,
    hasher: foldhash::fast::RandomState,
}

impl Stacks {
    /// Counts `sample`, taken at `pc`, and returns the index of its entry.
    #[inline]
    pub fn add(
        &mut self,
        sample: &Sample<'_>,
        pc: u64,
        layout: Layout,
        task_name: Option<NameId>,
    ) -> usize {
        let Stack { frames, link, cut_short, kernel_frames, .. } = sample.stack;
        let (event, privilege, kernel_frames) =
            (sample.event, sample.privilege, kernel_frames as u32);
        let key = Key { pc, link, layout, task_name, kernel_frames, event, privilege, cut_short };
        let hash = self.hasher.hash_one((key, frames.as_bytes()));
        let same = |index: &usize| {
            let entry = &self.entries[*index];
            entry.key == key && self.frames[entry.frames.clone()].as_bytes() == frames.as_bytes()
        };
        let index = self.index.find(hash, same).copied().unwrap_or_else(|| {
            let (index, start) = (self.entries.len(), self.frames.len());
            self.frames.extend_from_slice(frames);
            self.entries.push(Entry {
                key,
                tally: Tally::default(),
                frames: start..self.frames.len(),
                hash,
            });
            self.index.insert_unique(hash, index, |index| self.entries[*index].hash);
            index
        });
        self.entries[index].tally += Tally::of(sample);
        index
    }

    pub fn stack_of(&self, entry: &Entry) -> Stack<'_> {
        let mut stack = Stack::default();
        (stack.frames, stack.link) = (&self.frames[entry.frames.clone()], entry.key.link);
        (stack.kernel_frames, stack.cut_short) =
            (entry.key.kernel_frames as usize, entry.key.cut_short);
        stack
    }
}
