//! Counts samples by their raw stacks, so that memory follows the distinct ones.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use perfmon_core::EventId;
use perfmon_core::record::{Address, CutCause, Privilege, Sample, Stack};
use zerocopy::IntoBytes;

use super::Tally;
use crate::symbols::{Origin, Symbolizer};
use crate::trace::description::{Layout, NameId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub pc: u64,
    link: Option<u64>,
    user_link: Option<u64>,
    /// How many words the stack's `top` and `user_top` have.
    top_lens: [u8; 2],
    layout: Layout,
    pub task_name: Option<NameId>,
    kernel_frames: u32,
    pub event: EventId,
    privilege: Privilege,
    cut: Option<CutCause>,
    is_unwound: bool,
}

pub struct Entry {
    pub key: Key,
    pub tally: Tally,
    /// The part of its weight that ran with interrupts masked.
    pub masked: u64,
    /// Its frames, then its `top` and `user_top` with zeros in place of data.
    words: Range<usize>,
    hash: u64,
}

impl Entry {
    pub fn origin(&self) -> Origin {
        Origin { layout: self.key.layout, privilege: self.key.privilege }
    }

    pub fn has_link_or_top(&self) -> bool {
        self.key.link.is_some() || self.key.top_lens[0] != 0
    }
}

#[derive(Default)]
pub struct Stacks {
    pub entries: Vec<Entry>,
    words: Vec<Address>,
    /// The sifted `top` and `user_top` of the sample in hand.
    tops: Vec<Address>,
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
        symbolizer: &mut Symbolizer,
    ) -> usize {
        let Stack { frames, link, user_link, top, user_top, .. } = sample.stack;
        let key = Key {
            pc,
            link,
            user_link,
            top_lens: [top.len() as u8, user_top.len() as u8],
            layout,
            task_name,
            kernel_frames: sample.stack.kernel_frames as u32,
            event: sample.event,
            privilege: sample.privilege,
            cut: sample.stack.cut_short.then_some(sample.stack.cause),
            is_unwound: sample.stack.is_unwound,
        };
        // The words go where a new entry would keep them, and are taken back if it is not new.
        let start = self.words.len();
        self.words.extend_from_slice(frames);
        if key.top_lens != [0, 0] {
            let origin = Origin { layout, privilege: sample.privilege };
            symbolizer.sift_tops(origin, pc, &sample.stack, &mut self.tops);
            self.words.extend_from_slice(&self.tops);
        }
        let words = start..self.words.len();
        let bytes = |words: &Range<usize>| self.words[words.clone()].as_bytes();
        let hash = self.hasher.hash_one((key, bytes(&words)));
        let same = |index: &usize| {
            let entry = &self.entries[*index];
            entry.key == key && bytes(&entry.words) == bytes(&words)
        };
        let known = self.index.find(hash, same).copied().inspect(|_| self.words.truncate(start));
        let index = known.unwrap_or_else(|| {
            let index = self.entries.len();
            self.entries.push(Entry { key, tally: Tally::default(), masked: 0, words, hash });
            self.index.insert_unique(hash, index, |index| self.entries[*index].hash);
            index
        });
        let entry = &mut self.entries[index];
        entry.tally += Tally::of(sample);
        entry.masked = entry.masked.saturating_add(if sample.masked { sample.weight } else { 0 });
        index
    }

    pub fn stack_of(&self, entry: &Entry) -> Stack<'_> {
        let (key, words) = (&entry.key, &self.words[entry.words.clone()]);
        let [top, user_top] = key.top_lens.map(usize::from);
        let (frames, tops) = words.split_at(words.len() - top - user_top);
        let mut stack = Stack::default();
        (stack.frames, stack.kernel_frames) = (frames, key.kernel_frames as usize);
        (stack.link, stack.user_link) = (key.link, key.user_link);
        (stack.top, stack.user_top) = tops.split_at(top);
        (stack.cut_short, stack.cause) = (key.cut.is_some(), key.cut.unwrap_or_default());
        stack.is_unwound = key.is_unwound;
        stack
    }
}
