//! Every stack that has occurred, as a tree of the places that led to it.

use hashbrown::{HashMap, HashSet};

use crate::blocks::{Block, BlockId};

/// No stack has more frames, of which a tail call makes two. A trace holds 2,048.
const MAX_DEPTH: u16 = 2000;
const MAX_STACKS: usize = 1 << 22;
/// Recursion can make a new stack at every call. After this many, it is folded.
const MAX_RECURSIVE_STACKS: usize = 1 << 18;
/// An interpreter's chain of tail calls has no end.
const MAX_TAIL_CALLS: usize = 8;

/// An index into the tree. A stack's is greater than its caller's.
pub type StackId = u32;

/// How a stack begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// With the first function of a CPU, a thread or a program.
    Thread,
    /// With the handler of an interrupt.
    Interrupt,
    /// With callers that are not known.
    Cut,
}

/// The innermost frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The block that made the call, or that trapped.
    pub block: BlockId,
    /// The address after the instruction that did.
    pub address: u64,
    /// Its function has left by a jump.
    pub is_tail_call: bool,
    /// The stack of that function.
    pub caller: StackId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Site {
    Root(Root, Option<bool>),
    Call(BlockId),
    TailCall(BlockId),
    /// With the index of the instruction.
    Trap(BlockId, u16),
}

#[derive(Debug)]
struct Node {
    parent: StackId,
    site: Site,
    depth: u16,
    /// The nearest root or trap, whose privilege it has.
    base: StackId,
    is_user: Option<bool>,
}

/// The stacks of all threads.
#[derive(Debug, Default)]
pub struct Tree {
    nodes: Vec<Node>,
    children: HashMap<(StackId, Site), StackId>,
    /// By each return address: the call, and the stack that made it if there is only one.
    calls: HashMap<u64, (BlockId, Option<StackId>)>,
    recursive_stacks: usize,
}

impl Tree {
    /// Whether the code that has `stack` is a user's. Nothing may have shown it.
    pub fn is_user(&self, stack: StackId) -> Option<bool> {
        self.node(self.node(stack).base).is_user
    }

    /// The innermost frame of `stack`, or how it begins if it has none.
    pub fn frame(&self, stack: StackId, blocks: &[Block]) -> Result<Frame, Root> {
        let Node { parent: caller, site, .. } = *self.node(stack);
        let (block, index) = match site {
            Site::Root(root, _) => return Err(root),
            Site::Call(block) | Site::TailCall(block) => (block, None),
            Site::Trap(block, index) => (block, Some(usize::from(index))),
        };
        let code = &blocks[block as usize].code;
        let address = index.map_or(code.end(), |index| code.address_of(index + 1));
        Ok(Frame { block, address, is_tail_call: matches!(site, Site::TailCall(_)), caller })
    }

    fn node(&self, stack: StackId) -> &Node {
        &self.nodes[stack as usize]
    }

    pub(crate) fn set_privilege(&mut self, stack: StackId, is_user: bool) {
        let base = self.node(stack).base;
        self.nodes[base as usize].is_user = Some(is_user);
    }

    /// While its privilege is open, a root is shared only with what begins at the same block.
    pub(crate) fn root(&mut self, root: Root, is_user: Option<bool>, first: BlockId) -> StackId {
        let (owner, site) = (if is_user.is_some() { 0 } else { first }, Site::Root(root, is_user));
        *self.children.entry((owner, site)).or_insert_with(|| {
            let id = self.nodes.len() as StackId;
            self.nodes.push(Node { parent: id, site, depth: 0, base: id, is_user });
            id
        })
    }

    pub(crate) fn call(&mut self, stack: StackId, block: BlockId, blocks: &[Block]) -> StackId {
        let site = Site::Call(block);
        if let Some(known) = self.children.get(&(stack, site)) {
            return *known;
        }
        let end = blocks[block as usize].code.end();
        self.calls.entry(end).and_modify(|it| *it = (block, None)).or_insert((block, Some(stack)));
        let earlier = self.own_part(stack).find(|it| self.node(*it).site == site);
        self.recursive_stacks += usize::from(earlier.is_some());
        let must_fold =
            self.recursive_stacks > MAX_RECURSIVE_STACKS || self.node(stack).depth >= MAX_DEPTH / 2;
        match earlier.filter(|it| must_fold && self.has_every_function(*it, stack, blocks)) {
            Some(earlier) => *self.children.entry((stack, site)).or_insert(earlier),
            None => self.child(stack, site, block),
        }
    }

    /// Whether `outer` holds each function of `inner`, so that no total changes if it stands in.
    fn has_every_function(&self, outer: StackId, inner: StackId, blocks: &[Block]) -> bool {
        let function = |stack| {
            let block = &blocks[self.frame(stack, blocks).ok()?.block as usize];
            Some(block.function().unwrap_or(block.code.address))
        };
        let between = self.own_part(inner).take_while(|it| *it != outer);
        let mut missing: HashSet<_> = between.map(function).collect();
        self.own_part(outer).any(|stack| {
            missing.remove(&function(stack));
            missing.is_empty()
        })
    }

    pub(crate) fn tail_call(&mut self, stack: StackId, block: BlockId) -> StackId {
        match self.tail_calls(stack).count() < MAX_TAIL_CALLS {
            true => self.child(stack, Site::TailCall(block), block),
            false => stack,
        }
    }

    pub(crate) fn trap(&mut self, stack: StackId, block: BlockId, index: usize) -> StackId {
        self.child(stack, Site::Trap(block, index as u16), block)
    }

    fn child(&mut self, mut parent: StackId, site: Site, block: BlockId) -> StackId {
        if let Some(known) = self.children.get(&(parent, site)) {
            return *known;
        }
        if self.node(parent).depth >= MAX_DEPTH || self.nodes.len() >= MAX_STACKS {
            parent = self.root(Root::Cut, self.is_user(parent), block);
        }
        *self.children.entry((parent, site)).or_insert_with(|| {
            let (id, above) = (self.nodes.len() as StackId, &self.nodes[parent as usize]);
            let depth = above.depth + 1 + u16::from(matches!(site, Site::TailCall(_)));
            let (base, is_user) = match site {
                Site::Trap(..) => (id, Some(false)),
                _ => (above.base, None),
            };
            self.nodes.push(Node { parent, site, depth, base, is_user });
            id
        })
    }

    /// `stack` and its callers' stacks, up to and without the nearest root or trap.
    pub(crate) fn own_part(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        let base = self.node(stack).base;
        std::iter::successors(Some(stack), |it| Some(self.node(*it).parent))
            .take_while(move |it| *it != base)
    }

    /// The tail calls that have come since the last call.
    pub(crate) fn tail_calls(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        self.own_part(stack).take_while(|it| matches!(self.node(*it).site, Site::TailCall(_)))
    }

    /// Whether a call is open since the root or trap.
    pub(crate) fn is_in_call(&self, stack: StackId) -> bool {
        self.own_part(stack).any(|it| matches!(self.node(it).site, Site::Call(_)))
    }

    /// The call that returns to `address`, and the stack that made it if only one has.
    pub(crate) fn call_before(&self, address: u64) -> Option<(BlockId, Option<StackId>)> {
        self.calls.get(&address).copied()
    }

    pub(crate) fn has_called(&self, stack: StackId, block: BlockId) -> bool {
        self.children.contains_key(&(stack, Site::Call(block)))
    }
}
