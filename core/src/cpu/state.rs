//! One CPU's session and buffer, and how calls that interrupt each other share them.
//!
//! Whoever holds the session's lock may be interrupted by another call for the same CPU. That call
//! cannot wait, so it marks its work as [`Pending`], and the holder does it on letting go.

use super::pending::Pending;
use super::session::Session;
use crate::config::Config;
use crate::error::Error;
use crate::format::buffer::decode::Packed;
use crate::format::buffer::layout::{Descriptor, status};
use crate::format::record::BufferMode;
use crate::ring::memory::{Memory, Page, Ring};
use crate::ring::try_lock::{Guard, TryLock};
use crate::ring::word::Word;
use crate::source::context::{Context, Outcome};
use crate::source::driver::Pmu;
use crate::source::unwind::{AnyStack, Unwind};

/// It ends in its `Pages`, whose number may be known only at run time.
#[repr(C)]
pub(crate) struct PerCpu<P: Pmu, Pages: ?Sized = [Page]> {
    session: TryLock<Session<P>>,
    pub pending: Pending,
    memory: PageAligned<Memory<Pages>>,
}

/// On a page of its own, its offset takes one instruction to add, and no two CPUs share a line.
#[repr(C, align(4096))]
struct PageAligned<T: ?Sized>(T);

impl<P: Pmu, const PAGES: usize> PerCpu<P, [Page; PAGES]> {
    pub const fn new() -> Self {
        let memory =
            Memory { descriptor: Descriptor::new(), pages: [const { Word::zeros() }; PAGES] };
        Self {
            session: TryLock::new(Session::new()),
            pending: Pending::new(),
            memory: PageAligned(memory),
        }
    }
}

impl<P: Pmu> PerCpu<P> {
    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        &self.memory.0
    }

    /// Serves an overflow interrupt.
    #[inline(always)]
    pub fn interrupt<U: Unwind>(&self, pmu: &P, context: Context<U>) -> Outcome {
        match self.session.try_lock() {
            Some(session) => self.sample(pmu, session, context),
            None => self.postpone_overflow(pmu, context.without_stack()),
        }
    }

    /// Serves a tick of the kernel's timer.
    #[inline(always)]
    pub fn tick<U: Unwind>(&self, pmu: &P, context: Context<U>) -> Outcome {
        let Some(mut session) = self.session.try_lock() else {
            self.pending.add_tick(context.without_stack());
            return Outcome::FOREIGN;
        };
        let overflowed = session.running && pmu.tick(&mut session.hardware, 1, context.user);
        if session.multiplexes() || session.writer.streams() {
            self.keep_time(pmu, &mut session);
        }
        let outcome = Outcome { ours: overflowed, wake: session.writer.take_wake() };
        if overflowed {
            return self.sample(pmu, session, context).or(outcome);
        }
        self.end_stall(pmu, &mut session);
        self.unlock(pmu, session).or(outcome)
    }

    #[inline(never)]
    fn end_stall(&self, pmu: &P, session: &mut Session<P>) {
        pmu.synchronize();
        if session.has_stalled(|slot, cpu| slot.current(pmu, cpu)) {
            self.pending.while_clearing(|| session.raise_again(pmu));
        }
    }

    /// Lets multiplexed events take turns, and checks a stream's deadline.
    #[inline(never)]
    fn keep_time(&self, pmu: &P, session: &mut Session<P>) {
        if session.multiplexes() {
            self.pending.while_clearing(|| session.rotate(pmu));
        }
        session.check_deadline(pmu, self.ring());
    }

    #[inline(always)]
    fn sample<U: Unwind>(
        &self,
        pmu: &P,
        mut session: Guard<'_, Session<P>>,
        context: Context<U>,
    ) -> Outcome {
        if session.serve_fast(pmu, self.ring(), &context).is_some() {
            return self.unlock(pmu, session).or(Outcome::SERVED);
        }
        core::hint::cold_path();
        // Taken apart only now, so that the fast path does not put its context in memory.
        session.interrupt.context = context.without_stack();
        let stack = context.stack;
        self.serve(pmu, Some(session), stack.as_any())
    }

    #[cold]
    #[inline(never)]
    fn postpone_overflow(&self, pmu: &P, context: Context) -> Outcome {
        let token = self.pending.token();
        let flagged = token != 0 && pmu.hold(token);
        // Even a foreign interrupt is marked, so that whatever `hold` did is undone.
        self.pending.add_overflow(context);
        Outcome { ours: flagged || self.pending.is_clearing(), wake: false }
    }

    /// Lets go of the session, and does what other calls could not while it was held.
    #[inline(always)]
    fn unlock(&self, pmu: &P, session: Guard<'_, Session<P>>) -> Outcome {
        drop(session);
        if !self.pending.any() {
            return Outcome::FOREIGN;
        }
        self.serve(pmu, None, AnyStack(None))
    }

    /// Serves the caller's own interrupt if it has the `session`, and then all that is pending. It
    /// goes round again only if another interrupt lands meanwhile, which throttling puts an end to.
    #[cold]
    #[inline(never)]
    fn serve<'a>(
        &'a self,
        pmu: &P,
        mut own: Option<Guard<'a, Session<P>>>,
        mut stack: AnyStack<'_>,
    ) -> Outcome {
        let mut outcome = Outcome::FOREIGN;
        loop {
            let is_own = own.is_some();
            let Some(mut session) = own.take().or_else(|| self.lock_for_pending()) else {
                return outcome;
            };
            let held = if is_own { Some(false) } else { self.take_interrupt(pmu, &mut session) };
            if let Some(held) = held {
                let stack = AnyStack(stack.0.take());
                outcome.ours |= session.serve_slow(pmu, self.ring(), stack) && is_own;
                if held {
                    pmu.unhold(&mut session.hardware);
                }
            }
            if let Some(task) = self.take_switch(&mut session) {
                session.switch_task(pmu, self.ring(), task);
            }
            if self.pending.take_stop() && session.running {
                pmu.pause(&mut session.hardware);
                // This may be a handler, whose stack has no room to write a last sample.
                self.end_session(pmu, &mut session, |session, _| {
                    session.writer.lose(self.ring(), 1, 0)
                });
            }
            outcome.wake |= session.writer.take_wake();
        }
    }

    fn lock_for_pending(&self) -> Option<Guard<'_, Session<P>>> {
        self.pending.any().then(|| self.session.try_lock())?
    }

    /// If an interrupt is pending, makes it the one to serve, and says whether the driver has held it.
    #[inline(never)]
    fn take_interrupt(&self, pmu: &P, session: &mut Session<P>) -> Option<bool> {
        let work = self.pending.take();
        if !session.running {
            return None;
        }
        if work.lost_others != 0 {
            session.writer.lose(self.ring(), 0, work.lost_others.into());
        }
        session.interrupt.context = work.context;
        let ticked = work.ticks != 0 && pmu.tick(&mut session.hardware, work.ticks, false);
        (work.overflow || ticked).then_some(work.overflow)
    }

    /// The task of the last pending switch. Any before it are lost.
    #[inline(never)]
    fn take_switch(&self, session: &mut Session<P>) -> Option<u64> {
        let (switches, task) = self.pending.take_switches()?;
        if switches > 1 && session.running {
            session.writer.lose(self.ring(), 0, u64::from(switches - 1));
        }
        Some(task)
    }

    /// Runs `work`, unless this has interrupted another call.
    #[inline]
    pub fn with_session<T>(&self, pmu: &P, work: impl FnOnce(&mut Session<P>) -> T) -> Option<T> {
        let mut session = self.session.try_lock()?;
        let result = work(&mut session);
        self.unlock(pmu, session);
        Some(result)
    }

    /// Starts collecting as CPU number `cpu`. With `keep`, a stopped trace goes on.
    pub fn start(
        &self,
        pmu: &P,
        cpu: usize,
        config: &Config,
        pages: usize,
        keep: bool,
    ) -> Result<(), Error> {
        let start = |session: &mut Session<P>| {
            if session.running {
                return Err(Error::Started { cpu });
            }
            if config.events().is_empty() {
                return Err(Error::NoEvents);
            }
            session.prepare(pmu, config, pages)?;
            let keep = keep || config.buffer_mode() == BufferMode::Stream;
            if keep && self.ring().descriptor.status.acquire() == status::STOPPED {
                session.continue_trace(pmu, self.ring());
            } else {
                session.begin_trace(pmu, self.ring(), cpu, config, pages)?;
            }
            self.pending.while_clearing(|| session.arm(pmu, self.ring(), config));
            self.pending.set_token(pmu.token(&session.hardware));
            pmu.resume(&mut session.hardware);
            Ok(())
        };
        self.with_session(pmu, start).unwrap_or(Err(Error::Busy))
    }

    pub fn stop(&self, pmu: &P) {
        let stop = |session: &mut Session<P>| {
            if session.running {
                pmu.pause(&mut session.hardware);
                self.finish_stop(pmu, session);
            }
        };
        if self.with_session(pmu, stop).is_none() {
            self.pending.add_stop();
        }
    }

    /// It is out of line, so that the counters are paused before its registers are saved.
    #[inline(never)]
    fn finish_stop(&self, pmu: &P, session: &mut Session<P>) {
        self.end_session(pmu, session, |session, context| {
            session.interrupt.context = context;
            session.write_due_samples(pmu, self.ring(), AnyStack(None));
        });
    }

    /// Ends a paused session. `interrupted` is called for an overflow that lands in the stop itself.
    #[inline(always)]
    fn end_session(
        &self,
        pmu: &P,
        session: &mut Session<P>,
        interrupted: impl FnOnce(&mut Session<P>, Context),
    ) {
        self.pending.while_clearing(|| {
            session.disarm(pmu);
            if let Some(context) = self.pending.overflow() {
                interrupted(session, context);
            }
            session.end_trace(pmu, self.ring());
        });
        self.pending.set_token(0);
    }

    pub fn switch_task(&self, pmu: &P, task: u64) {
        let switch = |session: &mut Session<P>| {
            session.switch_task(pmu, self.ring(), task);
            if session.has_stalled(|slot, _| slot.at_switch) {
                self.pending.while_clearing(|| session.raise_again(pmu));
            }
        };
        if self.with_session(pmu, switch).is_none() {
            self.pending.add_switch(task);
        }
    }

    /// If `task` is running, writes what it has counted so far.
    pub fn end_turn(&self, pmu: &P, task: u64) {
        self.with_session(pmu, |session| {
            if session.writer.task() == task {
                session.write_turn(pmu, self.ring(), None);
            }
        });
    }

    /// Writes a note, and says whether that could be done.
    pub fn write_note(&self, pmu: &P, note: &Packed<'_>) -> bool {
        let write = |session: &mut Session<P>| {
            session.running && session.write_note(self.ring(), pmu.now(), note)
        };
        self.with_session(pmu, write) == Some(true)
    }

    /// If the CPU is collecting, calls `write`. If that finds no room, or this has interrupted
    /// another call, the record is counted as lost.
    #[inline(always)]
    pub fn record(&self, pmu: &P, write: impl FnOnce(&mut Session<P>, Ring<'_>) -> bool) {
        let write = |session: &mut Session<P>| !session.running || write(session, self.ring());
        if self.with_session(pmu, write) != Some(true) {
            self.count_loss(pmu);
        }
    }

    /// Counts a record that was not written as lost, if the CPU is collecting.
    #[cold]
    #[inline(never)]
    pub fn count_loss(&self, pmu: &P) {
        self.pending.add_loss();
        self.with_session(pmu, |_| {});
    }
}
