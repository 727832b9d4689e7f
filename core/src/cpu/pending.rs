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
pub(crate) struct Pending {
    any: AtomicBool,
    overflow: AtomicBool,
    /// Overflow flags are being cleared, so an interrupt for one can no longer be recognised.
    clearing: AtomicBool,
    masked: AtomicBool,
    /// Another CPU has asked this one to start.
    start: AtomicBool,
    stop: AtomicBool,
    /// The stop has interrupted another call.
    stopping: AtomicBool,
    /// How many task switches there were, and the last one's task.
    switches: AtomicU32,
    task: [Word; 2],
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
            start: AtomicBool::new(false),
            stop: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            switches: AtomicU32::new(0),
            task: Word::zeros(),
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

    #[inline(always)]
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

    pub fn add_switch(&self, task: u64) {
        Word::set_pair(&self.task, task);
        self.switches.fetch_add(1, SeqCst);
        self.any.store(true, SeqCst);
    }

    /// How many switches are pending, and the last one's task.
    pub fn take_switches(&self) -> Option<(u32, u64)> {
        let mut switches = 0_u32;
        // It goes round again if another has come while the task was being read.
        loop {
            switches = switches.wrapping_add(self.switches.swap(0, SeqCst));
            let task = load_pair(&self.task);
            core::sync::atomic::compiler_fence(SeqCst);
            if self.switches.load(SeqCst) == 0 {
                return (switches != 0).then_some((switches, task));
            }
        }
    }

    /// Asks for a start or a stop, in place of the other. Any CPU may call it.
    pub fn request(&self, start: bool) {
        self.start.store(start, SeqCst);
        self.stop.store(!start, SeqCst);
        self.any.store(true, SeqCst);
    }

    pub fn is_requested(&self) -> bool {
        self.start.load(Relaxed) || self.stop.load(Relaxed)
    }

    pub fn take_start(&self) -> bool {
        self.start.swap(false, SeqCst)
    }

    pub fn add_stop(&self) {
        self.stopping.store(true, SeqCst);
        self.request(false);
    }

    pub fn take_stop(&self) -> bool {
        self.stopping.store(false, SeqCst);
        self.stop.swap(false, SeqCst)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    fn landed_in(&self, context: Context) {
        Word::set_pair(&self.pc, context.pc);
        Word::set_pair(&self.space, context.space);
        self.masked.store(context.masked, Relaxed);
        self.any.store(true, SeqCst);
    }

    pub(super) fn take(&self) -> Work {
        self.any.store(false, SeqCst);
        Work {
            overflow: self.overflow.swap(false, SeqCst),
            ticks: self.ticks.swap(0, SeqCst),
            lost_others: self.lost_others.swap(0, SeqCst),
            context: self.context(),
        }
    }
}
