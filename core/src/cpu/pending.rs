//! Work that a call leaves for the call of ours that it has interrupted.
//!
//! That call has the session's lock, so an interrupt can touch neither the session nor the buffer.
//! It quiets the hardware, notes where it landed, and returns.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::format::buffer::layout::load_pair;
use crate::ring::word::Word;
use crate::source::context::Context;

#[repr(C)]
pub(super) struct Pending {
    any: AtomicBool,
    overflow: AtomicBool,
    /// Overflow flags are being cleared, so an interrupt for one can no longer be recognised.
    clearing: AtomicBool,
    masked: AtomicBool,
    ticks: AtomicU32,
    lost_others: AtomicU32,
    /// The driver's token while the counters are programmed, else 0.
    token: [Word; 2],
    pc: [Word; 2],
    space: [Word; 2],
}

/// What was pending.
pub(super) struct Work {
    pub overflow: bool,
    pub ticks: u32,
    pub lost_others: u32,
    pub context: Context,
}

impl Pending {
    pub const fn new() -> Self {
        Self {
            any: AtomicBool::new(false),
            overflow: AtomicBool::new(false),
            clearing: AtomicBool::new(false),
            masked: AtomicBool::new(false),
            ticks: AtomicU32::new(0),
            lost_others: AtomicU32::new(0),
            token: Word::zeros(),
            pc: Word::zeros(),
            space: Word::zeros(),
        }
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn token(&self) -> u64 {
        load_pair(&self.token)
    }

    /// The counters are paused meanwhile, so only a foreign interrupt can see half of a token.
    pub fn set_token(&self, token: u64) {
        self.while_clearing(|| Word::set_pair(&self.token, token));
    }

    pub fn is_clearing(&self) -> bool {
        self.clearing.load(SeqCst)
    }

    pub fn while_clearing(&self, work: impl FnOnce()) {
        self.clearing.store(true, SeqCst);
        work();
        self.clearing.store(false, SeqCst);
    }

    /// Where an overflow has landed, if one has.
    pub fn overflow(&self) -> Option<Context> {
        self.overflow.load(SeqCst).then(|| self.context())
    }

    /// It landed in our code, which is the kernel's.
    fn context(&self) -> Context {
        Context::new(load_pair(&self.pc))
            .space(load_pair(&self.space))
            .masked(self.masked.load(Relaxed))
    }

    pub fn add_overflow(&self, context: Context) {
        self.overflow.store(true, SeqCst);
        self.landed_in(context);
    }

    pub fn add_tick(&self, context: Context) {
        self.ticks.fetch_add(1, SeqCst);
        self.landed_in(context);
    }

    pub fn add_loss(&self) {
        self.lost_others.fetch_add(1, SeqCst);
        self.any.store(true, SeqCst);
    }

    fn landed_in(&self, context: Context) {
        Word::set_pair(&self.pc, context.pc);
        Word::set_pair(&self.space, context.space);
        self.masked.store(context.masked, Relaxed);
        self.any.store(true, SeqCst);
    }

    pub fn take(&self) -> Work {
        self.any.store(false, SeqCst);
        Work {
            overflow: self.overflow.swap(false, SeqCst),
            ticks: self.ticks.swap(0, SeqCst),
            lost_others: self.lost_others.swap(0, SeqCst),
            context: self.context(),
        }
    }
}
