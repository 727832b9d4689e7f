//! The interrupt's two calls, and what they are told of the code that they sample.

use core::ffi::c_void;

use perfmon_core::Outcome;
use perfmon_core::unwind::{CallStack, Frames, Memory, StackBounds, Unwind};

use crate::arguments::{object, sized};
use crate::{PROFILER, arch};

/// The interrupt was the profiler's.
pub const PERFMON_OURS: u32 = 1;
/// In stream mode, `perfmon_drain_poll` has work.
pub const PERFMON_SHOULD_DRAIN: u32 = 2;

/// Where code was, and what its call stack is found from.
#[repr(C)]
pub struct Registers {
    pub pc: usize,
    /// x29, s0, rbp or ebp.
    pub frame: usize,
    /// x30, ra, or on x86 the stack pointer.
    pub link: usize,
}

/// The code that an interrupt has landed in.
#[repr(C)]
pub struct Context {
    pub size: usize,
    /// If `pc` is 0 and `user` is false, they are read from the trap's registers, as are `space`
    /// and `masked`. That works on Arm, and on RISC-V in M-mode with PERFMON_SOURCE_PMU or in
    /// S-mode with PERFMON_SOURCE_SBI.
    pub at: Registers,
    /// The address of the page table, or any other number that `perfmon_exec` is given too.
    pub space: u64,
    pub user: bool,
    /// It had interrupts masked.
    pub masked: bool,
    /// The kernel's stacks, if every address from `low` up to `high` can be read.
    pub low: usize,
    pub high: usize,
    /// Reads one word of a user's stack or, with no range above, of the kernel's. `address` is
    /// aligned but may be garbage, and it must not fault. It may be NULL.
    pub read: Option<
        unsafe extern "C" fn(
            argument: *mut c_void,
            user: bool,
            address: usize,
            word: *mut usize,
        ) -> bool,
    >,
    pub argument: *mut c_void,
    /// Where user code has entered the kernel, so that the stack goes on into it. It may be NULL.
    pub entry: *const Registers,
}

impl Context {
    fn word(&self, user: bool, address: usize) -> Option<usize> {
        if !user && self.low < self.high {
            // SAFETY: the kernel vouches for the range.
            return unsafe { StackBounds::new(self.low..self.high) }.word(address);
        }
        let mut word = 0;
        // SAFETY: the kernel gave it to be called so.
        unsafe { self.read?(self.argument, user, address, &mut word) }.then_some(word)
    }

    /// The PC and the state of a context that has its `pc`.
    pub(crate) fn given(&self) -> perfmon_core::Context {
        perfmon_core::Context::new(self.at.pc as u64)
            .space(self.space)
            .user(self.user)
            .masked(self.masked)
    }
}

/// The call stack from `at`, in the memory that a context describes.
pub(crate) struct Stack<'a> {
    pub context: &'a Context,
    pub at: perfmon_core::unwind::Registers,
    pub user: bool,
}

impl Unwind for Stack<'_> {
    fn walk(&self, frames: &mut Frames<'_>) {
        let own = |address| self.context.word(self.user, address);
        let users = |address| self.context.word(true, address);
        let mut stack = CallStack::new(self.at, Memory::Read(&own));
        // SAFETY: the header's rules.
        if let Some(entry) = unsafe { object(self.context.entry) }.filter(|_| !self.user) {
            stack = stack.then_user(
                entry.pc as u64,
                arch::registers(entry.frame, entry.link),
                Memory::Read(&users),
            );
        }
        stack.walk(frames);
    }
}

#[inline(always)]
unsafe fn with_stack<'a>(context: *const Context) -> Option<perfmon_core::Context<Stack<'a>>> {
    // SAFETY: the header's rules.
    let context = unsafe { sized(context) }?;
    // Programs may be linked at address 0.
    let is_given = context.at.pc != 0 || context.user;
    let place = if is_given { context.given() } else { arch::interrupted()? };
    let at = arch::registers(context.at.frame, context.at.link);
    Some(place.stack(Stack { context, at, user: place.is_user() }))
}

/// The interrupt still has to be served, or it would come again at once.
#[inline(always)]
fn without_stack() -> perfmon_core::Context {
    arch::interrupted().unwrap_or(perfmon_core::Context::new(0))
}

#[inline(always)]
fn bits(outcome: Outcome) -> u32 {
    (u32::from(outcome.is_ours()) * PERFMON_OURS)
        | (u32::from(outcome.should_drain()) * PERFMON_SHOULD_DRAIN)
}

/// Anywhere. Serves the PMU's interrupt, and returns PERFMON_OURS and PERFMON_SHOULD_DRAIN as they
/// apply. Call it before the end-of-interrupt. Where the PC can be read from the trap's registers, a
/// NULL `context` gives a sample with no call stack.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_interrupt(cpu: u32, context: *const Context) -> u32 {
    /// It is out of line, so that a sample with no stack does not pay for its frame.
    #[inline(never)]
    unsafe fn described(cpu: u32, context: *const Context) -> u32 {
        // SAFETY: the header's rules.
        match unsafe { with_stack(context) } {
            Some(context) => bits(PROFILER.interrupt(cpu as usize, context)),
            // SAFETY: it takes a null pointer.
            None => unsafe { perfmon_interrupt(cpu, core::ptr::null()) },
        }
    }
    match context.is_null() {
        true => bits(PROFILER.interrupt(cpu as usize, without_stack())),
        // SAFETY: the header's rules.
        false => unsafe { described(cpu, context) },
    }
}

/// Anywhere. Tells of a timer's tick, as `perfmon_interrupt` does of an overflow. Without a PMU the
/// samples are taken here. With one, it serves multiplexing and streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfmon_tick(cpu: u32, context: *const Context) -> u32 {
    // SAFETY: the header's rules.
    bits(match unsafe { with_stack(context) } {
        Some(context) => PROFILER.tick(cpu as usize, context),
        None => PROFILER.tick(cpu as usize, without_stack()),
    })
}
