//! The counts of a part of a run, in the order in which a trace holds them most cheaply.

use hashbrown::HashMap;

use crate::blocks::Block;
use crate::channel::Counter;
use crate::naming::PageId;
use crate::stretches::{Point, Stretch};
use crate::tally::{Key, Tally};
use crate::tree::Tree;

/// What has happened how often, in one place on one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count<'a> {
    /// `None` is runs of instructions.
    pub counter: Option<Counter>,
    /// The CPU.
    pub cpu: u16,
    /// The instruction, or the first of them.
    pub at: Point,
    /// The size of each instruction of a run.
    pub sizes: &'a [u8],
    /// How often.
    pub times: u64,
    /// Each of those times, a call or a tail call had led there.
    pub is_call: bool,
    /// Interrupts were masked.
    pub is_masked: bool,
}

/// All that was counted since the last one.
#[derive(Debug)]
pub struct Slice<'a> {
    /// Those of all CPUs.
    pub instructions: u64,
    /// Those that are the longest so far between their ends.
    pub stretches: Vec<Stretch>,
    pub(crate) tree: &'a Tree,
    pub(crate) blocks: &'a [Block],
    pub(crate) tally: &'a Tally,
    pub(crate) events: &'a HashMap<(Key, Counter, u16), u64>,
}

impl Slice<'_> {
    /// Whether `point` is in a user's code. Nothing may have shown it.
    pub fn is_user(&self, point: Point) -> Option<bool> {
        self.tree.is_user(point.stack)
    }

    /// The page that `point` is in.
    pub fn page_of(&self, point: Point) -> PageId {
        self.blocks[point.block as usize].page
    }

    fn count(&self, Key { run, cpu, is_masked }: Key, times: u64) -> Count<'_> {
        let code = &self.blocks[run.block as usize].code;
        let indexes = run.part.indexes(code);
        let at =
            Point { stack: run.stack, block: run.block, address: code.address_of(indexes.start) };
        let sizes = &code.sizes[indexes];
        Count { counter: None, cpu, at, sizes, times, is_call: run.is_call, is_masked }
    }

    /// Visits the runs of instructions by CPU and stack, and then the other counts.
    ///
    /// # Errors
    /// The first of `visit`.
    pub fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(Count<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let cells =
            (0u32..).zip(&self.tally.cells).filter(|(_, it)| it.runs != 0 && it.instructions != 0);
        let mut order: Vec<_> = cells.map(|(id, it)| (it.key.cpu, it.key.run.stack, id)).collect();
        order.sort_unstable_by_key(|(cpu, stack, id)| {
            u128::from(*cpu) << 64 | u128::from(*stack) << 32 | u128::from(*id)
        });
        let cells = order.into_iter().map(|(.., id)| &self.tally.cells[id as usize]);
        let (mut runs, mut sizes) =
            (cells.map(|it| self.count(it.key, it.runs)).peekable(), Vec::new());
        while let Some(first) = runs.next() {
            // Blocks that follow each other and ran equally often are one run. That halves a trace.
            let page = |count: &Count<'_>| self.page_of(count.at);
            let rest = |it: &Count<'_>| (it.cpu, it.at.stack, it.times, it.is_masked, page(it));
            let mut last = first;
            sizes.clear();
            loop {
                sizes.extend(last.sizes);
                let len: u64 = last.sizes.iter().map(|size| u64::from(*size)).sum();
                let follows = |it: &Count<'_>| it.at.address == last.at.address.wrapping_add(len);
                match runs.next_if(|it| follows(it) && !it.is_call && rest(it) == rest(&first)) {
                    Some(next) => last = next,
                    None => break,
                }
            }
            visit(Count { sizes: &sizes, ..first })?;
        }

        let events = self.events.iter().map(|(&(key, counter, offset), times)| {
            let run = self.count(key, *times);
            let distance = u64::from(offset).wrapping_sub(run.at.address) & 0xfff;
            let at = Point { address: run.at.address.wrapping_add(distance), ..run.at };
            Count { counter: Some(counter), at, sizes: &[], is_call: false, ..run }
        });
        let mut events: Vec<_> = events.collect();
        events.sort_unstable_by_key(|it| {
            (it.cpu, it.counter.map(|it| it as u8), it.at.stack, it.at.address)
        });
        events.into_iter().try_for_each(visit)
    }
}
