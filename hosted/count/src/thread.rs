//! What is known of the thread on a CPU, beside its stack.

use std::cell::Cell;
use std::rc::Rc;

use crate::channel::Cause;
use crate::tally::Run;
use crate::tree::StackId;

/// A handler that never returns would otherwise keep every trap before it.
const MAX_NESTING: u8 = 32;

/// What a return address stands for, in the link register or in memory.
#[derive(Clone, Debug, Default)]
pub enum Link {
    #[default]
    Unknown,
    /// A call from this stack, inside this trap, that returns to this offset in a page.
    Call { stack: StackId, offset: u16, trap: Option<Rc<Trap>> },
    /// Whatever the register held when this trap came. Its place marks the trap's frame.
    Interrupted(Rc<Trap>),
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub link: Link,
    /// The innermost one that it has not returned from.
    pub trap: Option<Rc<Trap>>,
    /// A context switch has brought it here, since the CPU last trapped.
    pub has_switched: bool,
}

#[derive(Debug)]
pub struct Trap {
    /// `None` if the trap came before the first instruction of a thread that is not known.
    pub interrupted: Option<Interrupted>,
    /// Its frame is marked in memory.
    pub is_saved: Cell<bool>,
    nesting: u8,
}

/// What a trap goes back to.
#[derive(Clone, Debug)]
pub struct Interrupted {
    /// The last run before the trap. Where that leads is worked out when it goes on.
    pub run: Run,
    pub thread: Thread,
    pub cause: Cause,
    pub owes_a_pass: bool,
}

impl Thread {
    pub fn new() -> Self {
        Self { has_switched: true, ..Self::default() }
    }

    /// The handler of a trap.
    pub fn trapped(mut interrupted: Option<Interrupted>) -> Self {
        let mut nesting = interrupted.as_ref().map_or(0, |it| it.thread.nesting() + 1);
        if let Some(interrupted) = interrupted.as_mut().filter(|_| nesting > MAX_NESTING) {
            (interrupted.thread, nesting) = (Self::new(), 0);
        }
        let trap = Rc::new(Trap { interrupted, is_saved: Cell::new(false), nesting });
        Self { link: Link::Interrupted(Rc::clone(&trap)), trap: Some(trap), has_switched: false }
    }

    fn nesting(&self) -> u8 {
        let of_link = match &self.link {
            Link::Unknown => None,
            Link::Call { trap, .. } => trap.as_ref(),
            Link::Interrupted(trap) => Some(trap),
        };
        self.trap.iter().chain(of_link).map(|trap| trap.nesting).max().unwrap_or(0)
    }

    #[inline]
    pub fn call_link(&self, stack: StackId, offset: u16) -> Link {
        Link::Call { stack, offset, trap: self.trap.clone() }
    }

    /// The stack that a return to `offset` in a page goes back to, if the link knows.
    #[inline]
    pub fn caller_at(&self, offset: u16) -> Option<StackId> {
        match self.link {
            Link::Call { stack, offset: its, .. } if its == offset => Some(stack),
            _ => None,
        }
    }

    /// Becomes the thread that made the link's call.
    #[inline]
    pub fn follow_link(&mut self) {
        if let Link::Call { trap, .. } = &self.link
            && trap.as_ref().map(Rc::as_ptr) != self.trap.as_ref().map(Rc::as_ptr)
        {
            (self.trap, self.has_switched) = (trap.clone(), true);
        }
    }

    /// The traps that a trap return may end. The first is the one to believe where the address
    /// cannot tell.
    ///
    /// A handler that swaps frames has loaded another trap's mark. After a context switch, though,
    /// the thread knows its own trap, and a mark may be one that a copy of the frame left behind.
    pub fn traps_to_end(&self) -> [Option<Rc<Trap>>; 2] {
        let own = self.trap.clone();
        match &self.link {
            Link::Interrupted(marked) if self.has_switched => [own, Some(Rc::clone(marked))],
            Link::Interrupted(marked) => [Some(Rc::clone(marked)), own],
            Link::Unknown if !self.has_switched && own.iter().any(|it| it.is_saved.get()) => {
                [None, own]
            }
            _ => [own, None],
        }
    }
}
