//! How often each block has run on each stack, since the last slice.

use std::hash::{BuildHasher, Hash, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::blocks::{Block, BlockId, Part, page_offset};
use crate::channel::Flow;
use crate::tree::StackId;

/// One way through a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Run {
    pub stack: StackId,
    pub block: BlockId,
    pub part: Part,
    /// A call or a tail call has led here.
    pub is_call: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key {
    pub run: Run,
    pub cpu: u16,
    pub is_masked: bool,
}

/// The rest rarely tells two apart, and a hash of every field is slow.
impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(
            u64::from(self.run.stack) << 32 | u64::from(self.run.block ^ u32::from(self.cpu) << 22),
        );
    }
}

pub type CellId = u32;
/// The cell of a CPU that is in no block. It has no instructions and leads nowhere.
pub const NOWHERE: CellId = 0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exit {
    #[default]
    Plain,
    /// With the offset of the return address in its page.
    Call(u16),
    Return,
}

/// It holds all that the usual step from one block to the next needs.
#[derive(Debug, Default)]
pub struct Cell {
    pub key: Key,
    pub runs: u64,
    pub instructions: u16,
    /// That of its block in the page.
    pub offset: u16,
    pub exit: Exit,
    /// The plugin's numbers of blocks that have come next, with their cells.
    next: [(u32, CellId); 2],
}

impl Cell {
    #[inline]
    pub fn leads_to(&self, block: u32) -> CellId {
        let [(one, its_cell), (other, other_cell)] = self.next;
        // No branch, as the host cannot predict the guest's.
        let other = std::hint::select_unpredictable(block == other, other_cell, NOWHERE);
        std::hint::select_unpredictable(block == one, its_cell, other)
    }

    pub fn remember(&mut self, block: u32, cell: CellId) {
        self.next = [(block, cell), self.next[0]];
    }
}

#[derive(Debug)]
pub struct Tally {
    pub cells: Vec<Cell>,
    index: HashTable<CellId>,
    hasher: DefaultHashBuilder,
}

impl Default for Tally {
    fn default() -> Self {
        Self { cells: vec![Cell::default()], index: HashTable::new(), hasher: Default::default() }
    }
}

impl Tally {
    pub fn cell_of(&mut self, key: Key, blocks: &[Block]) -> CellId {
        let Self { cells, index, hasher } = self;
        let key_of = |id: &CellId| cells[*id as usize].key;
        let entry = index.entry(
            hasher.hash_one(key),
            |id| key_of(id) == key,
            |id| hasher.hash_one(key_of(id)),
        );
        let id = *entry.or_insert(cells.len() as CellId).get();
        if id as usize == cells.len() {
            let (code, part) = (&blocks[key.run.block as usize].code, key.run.part);
            let exit = match part.flow(code) {
                Flow::Call(_) => Exit::Call(page_offset(code.end())),
                Flow::Return => Exit::Return,
                _ => Exit::Plain,
            };
            let (instructions, offset) =
                (part.indexes(code).len() as u16, page_offset(code.address));
            cells.push(Cell { key, instructions, offset, exit, ..Cell::default() });
        }
        id
    }

    pub fn key_of(&self, cell: CellId) -> Option<Key> {
        (cell != NOWHERE).then(|| self.cells[cell as usize].key)
    }

    pub fn clear(&mut self) {
        self.cells.truncate(1);
        self.index.clear();
    }
}
