//! What an interrupt handler knows, and what it is told.

use crate::source::unwind::{AnyStack, NoStack, Unwind};

/// What the kernel knows of the interrupted code. A program counter alone is enough.
#[derive(Clone, Copy, Debug)]
pub struct Context<U = NoStack> {
    pub(crate) pc: u64,
    pub(crate) space: u64,
    pub(crate) user: bool,
    pub(crate) masked: bool,
    pub(crate) stack: U,
}

impl Context {
    /// Kernel code that was interrupted at `pc`.
    #[inline(always)]
    pub const fn new(pc: u64) -> Self {
        Self { pc, space: 0, user: false, masked: false, stack: NoStack }
    }

    /// Adds the way to walk the interrupted code's stack, for [`Flags::STACK`](crate::Flags).
    #[inline(always)]
    pub fn stack<U: Unwind>(self, stack: U) -> Context<U> {
        Context { pc: self.pc, space: self.space, user: self.user, masked: self.masked, stack }
    }
}

impl<U> Context<U> {
    /// Says whether the code ran in user mode.
    #[inline(always)]
    #[must_use]
    pub fn user(self, user: bool) -> Self {
        Self { user, ..self }
    }

    /// Says whether the code ran with the kernel's ordinary interrupts masked.
    #[inline(always)]
    #[must_use]
    pub fn masked(self, masked: bool) -> Self {
        Self { masked, ..self }
    }

    /// The same code, with no way to walk its stack.
    #[inline(always)]
    pub(crate) fn without_stack(&self) -> Context {
        let Self { pc, space, user, masked, .. } = *self;
        Context { pc, space, user, masked, stack: NoStack }
    }

    /// Says which address space it ran in: any number that the kernel also uses when it
    /// [declares images](crate::Controller::declare_image), such as the page table root.
    #[inline(always)]
    #[must_use]
    pub fn space(self, space: u64) -> Self {
        Self { space, ..self }
    }

    /// Whether the code ran in user mode.
    #[inline(always)]
    pub const fn is_user(&self) -> bool {
        self.user
    }
}

impl<U: Unwind> Context<U> {
    #[inline(always)]
    pub(crate) fn with_any_stack(&self) -> Context<AnyStack<'_>> {
        let Self { pc, space, user, masked, .. } = *self;
        Context { pc, space, user, masked, stack: self.stack.as_any() }
    }
}

/// What became of an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub(crate) ours: bool,
    pub(crate) wake: bool,
}

impl Outcome {
    pub(crate) const FOREIGN: Self = Self { ours: false, wake: false };
    pub(crate) const SERVED: Self = Self { ours: true, wake: false };

    #[inline]
    pub(crate) const fn or(self, other: Self) -> Self {
        Self { ours: self.ours | other.ours, wake: self.wake | other.wake }
    }

    /// Whether one of our counters caused it. If not, a shared vector's other handlers should run.
    pub const fn is_ours(self) -> bool {
        self.ours
    }

    /// Whether the [`Drain`](crate::Drain) has records to send, so its thread should be woken.
    pub const fn should_drain(self) -> bool {
        self.wake
    }
}
