//! Gives a count its stack as a trace has it, with an address space for that.

use perfmon_core::record::{Address, Stack};

use crate::blocks::BlockId;
use crate::naming::{PageId, Pages, SpaceId, Spaces};
use crate::slice::Slice;
use crate::stretches::Point;
use crate::tree::{Root, StackId};

/// The frames of the last point that was asked for, which the next one usually shares.
#[derive(Debug, Default)]
pub struct Callers {
    /// Return addresses and marks, the innermost first.
    pub frames: Vec<Address>,
    /// How many of those are the kernel's.
    pub kernel_frames: usize,
    /// The outermost are missing.
    pub is_cut: bool,
    /// The page of the outermost user code.
    pub program: Option<PageId>,
    last: Option<(StackId, PageId, SpaceId)>,
    /// Those of the frames in user code, the innermost first.
    user_pages: Vec<PageId>,
    /// That of each stack that has been in a sample.
    spaces: Vec<Option<SpaceId>>,
}

impl Callers {
    /// Turns to `point`, and returns its address space.
    pub fn find(
        &mut self,
        point: Point,
        slice: &Slice<'_>,
        pages: &mut Pages,
        spaces: &mut Spaces,
    ) -> SpaceId {
        let page = slice.page_of(point);
        match self.last {
            Some((stack, its_page, space)) if (stack, its_page) == (point.stack, page) => {
                return space;
            }
            Some((stack, ..)) if stack == point.stack => {}
            _ => self.walk(point.stack, slice),
        }
        let is_user = slice.tree.is_user(point.stack) == Some(true);
        self.program = self.user_pages.last().copied().or(is_user.then_some(page));

        // The outer frames come first, as each stack's space is made from its caller's.
        let mut open = Vec::new();
        let mut stack = point.stack;
        let mut space = loop {
            match (self.spaces.get(stack as usize), slice.tree.frame(stack, slice.blocks)) {
                (Some(Some(space)), _) => break *space,
                (_, Err(_)) => break 0,
                (_, Ok(frame)) => open.push((std::mem::replace(&mut stack, frame.caller), frame)),
            }
        };
        for (stack, frame) in open.into_iter().rev() {
            space = extended(space, frame.caller, frame.block, slice, pages, spaces);
            self.spaces.resize(self.spaces.len().max(stack as usize + 1), None);
            self.spaces[stack as usize] = Some(space);
        }
        space = extended(space, point.stack, point.block, slice, pages, spaces);
        if self.user_pages.iter().chain([&page]).any(|it| pages[*it].is_shared()) {
            let mut all = pages_of(point.stack, slice, pages);
            all.push(pages.stand_in(page, is_user));
            pages.tell_apart(&mut all);
            self.program = all.iter().copied().find(|it| pages[*it].is_user == Some(true));
            space = spaces.of_stack(pages, all);
        }
        self.last = Some((point.stack, page, space));
        space
    }

    fn walk(&mut self, mut stack: StackId, Slice { tree, blocks, .. }: &Slice<'_>) {
        self.frames.clear();
        self.user_pages.clear();
        self.kernel_frames = 0;
        let root = loop {
            let frame = match tree.frame(stack, blocks) {
                Ok(frame) => frame,
                Err(root) => break root,
            };
            self.frames.extend(frame.is_tail_call.then_some(Address::new(Stack::TAIL_CALL)));
            self.frames.push(Address::new(frame.address));
            stack = frame.caller;
            match tree.is_user(stack) {
                Some(true) => self.user_pages.push(blocks[frame.block as usize].page),
                _ => self.kernel_frames = self.frames.len(),
            }
        };
        if root == Root::Interrupt {
            self.frames.push(Address::new(Stack::INTERRUPT));
            self.kernel_frames = self.frames.len();
        }
        self.is_cut = root == Root::Cut;
    }
}

/// The pages of the frames of `stack`, the outermost first.
fn pages_of(stack: StackId, Slice { tree, blocks, .. }: &Slice<'_>, pages: &Pages) -> Vec<PageId> {
    let frame = |stack| tree.frame(stack, blocks).ok();
    let each = std::iter::successors(frame(stack), |it| frame(it.caller)).map(|it| {
        pages.stand_in(blocks[it.block as usize].page, tree.is_user(it.caller) == Some(true))
    });
    let mut all: Vec<_> = each.collect();
    all.reverse();
    all
}

/// A space with the page of `block` too, if `space` is that of the `stack` that it runs on.
fn extended(
    space: SpaceId,
    stack: StackId,
    block: BlockId,
    slice @ Slice { tree, blocks, .. }: &Slice<'_>,
    pages: &mut Pages,
    spaces: &mut Spaces,
) -> SpaceId {
    let is_user = |stack| tree.is_user(stack) == Some(true);
    let page = blocks[block as usize].page;
    if let Ok(frame) = tree.frame(stack, blocks)
        && is_user(frame.caller) == is_user(stack)
    {
        pages.witness_call(blocks[frame.block as usize].page, page);
    }
    let page = pages.witness(page, is_user(stack));
    spaces.extend(pages, space, page, || pages_of(stack, slice, pages))
}
