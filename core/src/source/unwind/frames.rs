//! What a stack walker is, and where it puts what it finds.

use core::fmt;

use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::size;
use crate::format::record::{CutCause, Stack};
use crate::ring::reservation::Reservation;
use crate::ring::word::Word;

/// A way to list the callers of interrupted code. It runs in the interrupt, so it must not panic,
/// lock or fault.
pub trait Unwind {
    /// Whether there is anything to walk. [`NoStack`] says no, and costs no code.
    #[doc(hidden)]
    const WALKS: bool = true;

    /// Whether its walk is always a call, so that inlining what surrounds it gains nothing.
    #[doc(hidden)]
    const IS_OUT_OF_LINE: bool = false;

    #[doc(hidden)]
    #[inline(always)]
    fn as_any(&self) -> AnyStack<'_>
    where
        Self: Sized,
    {
        AnyStack(if Self::WALKS { Some(self) } else { None })
    }

    /// Pushes return addresses, innermost first.
    fn walk(&self, frames: &mut Frames<'_>);
}

/// No call stack.
#[derive(Clone, Copy, Debug)]
pub struct NoStack;

impl Unwind for NoStack {
    const WALKS: bool = false;

    fn walk(&self, _: &mut Frames<'_>) {}
}

impl<U: Unwind> Unwind for Option<U> {
    #[inline(always)]
    fn walk(&self, frames: &mut Frames<'_>) {
        match self {
            Some(stack) => stack.walk(frames),
            None => frames.cut_short(),
        }
    }
}

/// A walker of any type, or none, for code that is compiled once.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct AnyStack<'a>(pub(crate) Option<&'a dyn Walk>);

impl fmt::Debug for AnyStack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyStack").finish_non_exhaustive()
    }
}

/// [`Unwind`] has a constant, so there is no `dyn Unwind`.
pub(crate) trait Walk {
    fn walk_any(&self, frames: &mut Frames<'_>);
}

impl<U: Unwind> Walk for U {
    fn walk_any(&self, frames: &mut Frames<'_>) {
        self.walk(frames);
    }
}

impl Unwind for AnyStack<'_> {
    const IS_OUT_OF_LINE: bool = true;

    #[inline]
    fn as_any(&self) -> AnyStack<'_> {
        *self
    }

    #[inline]
    fn walk(&self, frames: &mut Frames<'_>) {
        if let Some(stack) = self.0 {
            stack.walk_any(frames);
        }
    }
}

/// Where an [`Unwind`] puts what it finds: straight into the buffer.
pub struct Frames<'a> {
    free: &'a [[Word; 2]],
    /// Words from the top of the stacks wait here, after the room for frames.
    spare: &'a [[Word; 2]; SPARE_SLOTS],
    /// These three are of the interrupted code, and of the user code under it.
    links: [u64; 2],
    has_link: [bool; 2],
    top_words: [u8; 2],
    depth: u8,
    /// How many frames came before the user's.
    user_from: Option<u8>,
    cut: Option<CutCause>,
}

const SPARE_SLOTS: usize = size::STACK_TOPS / size::FRAME;

/// Each part's words lie where they would if the stack filled its room, or later, so they can be
/// moved down in order.
#[inline]
fn top_slots(spare: &[[Word; 2]; SPARE_SLOTS], in_user: bool) -> &[[Word; 2]] {
    let first = if in_user { 2 + Stack::MAX_TOP } else { 1 };
    spare.get(first..first + Stack::MAX_TOP).unwrap_or_default()
}

impl Frames<'_> {
    #[inline]
    fn len(&self) -> usize {
        usize::from(self.depth).saturating_sub(self.free.len())
    }

    /// Adds a return address. At the depth limit it marks the stack as cut and returns `false`.
    #[inline]
    pub fn push(&mut self, address: u64) -> bool {
        let Some(slot) = self.free.split_off_first() else {
            self.cut(CutCause::Depth);
            return false;
        };
        Word::set_pair(slot, address);
        true
    }

    /// Gives the link register, so that a function with no frame of its own keeps its caller.
    #[inline]
    pub fn link(&mut self, address: u64) {
        let in_user = self.user_from.is_some();
        (*part(&mut self.links, in_user), *part(&mut self.has_link, in_user)) = (address, true);
    }

    /// Gives the words from the stack pointer up, for the same purpose where there is no link
    /// register. The first [`Stack::MAX_TOP`] are kept.
    #[inline]
    pub fn top(&mut self, words: &[usize]) {
        let in_user = self.user_from.is_some();
        let slots = top_slots(self.spare, in_user);
        slots.iter().zip(words).for_each(|(slot, word)| Word::set_pair(slot, *word as u64));
        *part(&mut self.top_words, in_user) = words.len().min(Stack::MAX_TOP) as u8;
    }

    /// Says that the next address is where user code entered the kernel. From now on,
    /// [`link`](Self::link) and [`top`](Self::top) are of that code.
    #[inline]
    pub fn enter_user(&mut self) {
        self.user_from.get_or_insert(self.len() as u8);
    }

    /// Says why the walk could not reach the outermost frame. The first cause is kept.
    #[inline]
    pub fn cut(&mut self, cause: CutCause) {
        self.cut.get_or_insert(cause);
    }

    /// [`cut`](Self::cut), for a cause that is not known.
    #[inline]
    pub fn cut_short(&mut self) {
        self.cut(CutCause::Unknown);
    }
}

#[inline]
fn part<T>([interrupted, user]: &mut [T; 2], in_user: bool) -> &mut T {
    if in_user { user } else { interrupted }
}

/// [`put_stack`] out of line, so that its stack frame is not also that of every other sample.
#[inline(never)]
pub(crate) fn put_any_stack(out: &mut Reservation<'_>, depth: u8, user: bool, stack: &dyn Walk) {
    put_stack(out, depth, user, |frames| stack.walk_any(frames));
}

/// Walks a stack straight into the buffer. `user` says that all of it is a user program's.
#[inline(always)]
pub(crate) fn put_stack(
    out: &mut Reservation<'_>,
    depth: u8,
    user: bool,
    walk: impl FnOnce(&mut Frames<'_>),
) {
    let room = out.peek(size::stack(depth.into()) + size::STACK_TOPS);
    // A reservation that is too small is given up whole.
    let Some((header, rest)) = room.split_first_chunk::<{ size::STACK }>() else {
        return out.advance(usize::MAX);
    };
    let Some((free, spare)) = rest.as_chunks().0.split_last_chunk() else {
        return out.advance(usize::MAX);
    };
    let mut frames = Frames {
        free,
        spare,
        links: [0; 2],
        has_link: [false; 2],
        top_words: [0; 2],
        depth,
        user_from: None,
        cut: None,
    };
    walk(&mut frames);

    let Frames { links: [link, user_link], has_link: [has_link, has_user_link], .. } = frames;
    let kernel_frames = if user { 0 } else { frames.user_from.map_or(frames.len(), usize::from) };
    let link = has_link.then_some(link);
    Reservation::new(header).stack_header(frames.len(), kernel_frames, link, frames.cut);
    out.advance(size::stack(frames.len()));
    let [words, user_words] = frames.top_words;
    if words != 0 {
        put_top(out, false, None, top_slots(spare, false), words);
    }
    if user_words != 0 || has_user_link {
        put_top(out, true, has_user_link.then_some(user_link), top_slots(spare, true), user_words);
    }
}

/// Moves the first `words` of `slots` down to the end of what is written.
#[inline(always)]
fn put_top(
    out: &mut Reservation<'_>,
    user: bool,
    link: Option<u64>,
    slots: &[[Word; 2]],
    words: u8,
) {
    out.stack_top_header(user, link, words.into());
    out.copy(slots.get(..words.into()).unwrap_or_default().as_flattened());
}

impl fmt::Debug for Frames<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frames").field("len", &self.len()).finish_non_exhaustive()
    }
}
