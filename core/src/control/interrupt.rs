//! The two calls that a kernel makes from its interrupt handlers.

use super::Controller;
use super::storage::PerCpu;
use crate::cpu::{Detour, Session};
use crate::ring::Guard;
use crate::source::context::{Context, Outcome};
use crate::source::driver::Pmu;
use crate::source::unwind::Unwind;

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Serves the PMU's overflow interrupt on `cpu`, which is the CPU that this runs on.
    ///
    /// It takes no lock, cannot panic and is bounded in time and stack. It may be an NMI that
    /// lands inside any other call of this crate. Call it before the end-of-interrupt.
    #[inline(always)]
    pub fn interrupt<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        let Some(&state) = self.cpus.get(cpu) else { return Outcome::FOREIGN };
        let Some(session) = state.session.try_lock() else {
            return self.defer_overflow(state, context.pc, context.space, context.masked);
        };
        self.sample(state, session, context)
    }

    /// Tells the controller of a timer tick on `cpu`, which is the CPU that this runs on.
    ///
    /// The timer source takes its samples here, multiplexed events take turns, and a stream's
    /// commit deadline is checked. A kernel that uses none of these need not call it. It gives the
    /// same guarantees as [`interrupt`](Self::interrupt).
    #[inline]
    pub fn tick<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        let Some(&state) = self.cpus.get(cpu) else { return Outcome::FOREIGN };
        let Some(mut session) = state.session.try_lock() else {
            state.deferred.leave_tick(context.without_stack());
            return Outcome::FOREIGN;
        };
        let overflowed = session.running && self.pmu.tick(&mut session.hardware, 1, context.user);
        if session.takes_turns() {
            state.deferred.while_clearing(|| session.rotate(&self.pmu));
        }
        session.check_deadline(&self.pmu, state.ring());
        let outcome = Outcome { ours: overflowed, wake: session.take_wake() };
        if overflowed {
            return self.sample(state, session, context).or(outcome);
        }
        self.release::<U>(state, session).or(outcome)
    }

    #[inline(always)]
    fn sample<U: Unwind>(
        &self,
        state: &PerCpu<P, PAGES>,
        mut session: Guard<'_, Session<P>>,
        context: Context<U>,
    ) -> Outcome {
        if let Err(detour) = session.serve_plain(&self.pmu, state.ring(), &context) {
            core::hint::cold_path();
            // Taken apart only now, so that the short path does not put its context in memory.
            session.expect(context.without_stack(), detour);
            let stack = context.stack;
            return self.serve(state, Some((session, &stack)));
        }
        self.release::<U>(state, session).or(Outcome::SERVED)
    }

    /// Lets go of the claim, and does what interrupts could not while it was held. `U` only says
    /// which copy of `serve` does that, so that a handler needs one.
    #[inline(always)]
    pub(super) fn release<U: Unwind>(
        &self,
        state: &PerCpu<P, PAGES>,
        session: Guard<'_, Session<P>>,
    ) -> Outcome {
        drop(session);
        if state.deferred.is_waiting() { self.serve::<U>(state, None) } else { Outcome::FOREIGN }
    }

    /// Serves the caller's `own` interrupt, if any, and then those that were deferred. It goes
    /// round again only if another lands meanwhile, which throttling puts an end to.
    #[cold]
    #[inline(never)]
    fn serve<U: Unwind>(
        &self,
        state: &PerCpu<P, PAGES>,
        own: Option<(Guard<'_, Session<P>>, &U)>,
    ) -> Outcome {
        let (own, stack) = own.unzip();
        let (mut claimed, mut outcome) =
            (own.or_else(|| self.take_deferred(state)), Outcome::FOREIGN);
        while let Some(mut session) = claimed {
            outcome = outcome.or(session.serve(&self.pmu, state.ring(), stack));
            drop(session);
            claimed = self.take_deferred(state);
        }
        outcome
    }

    #[cold]
    #[inline(never)]
    fn defer_overflow(
        &self,
        state: &PerCpu<P, PAGES>,
        pc: u64,
        space: u64,
        masked: bool,
    ) -> Outcome {
        let token = state.deferred.token();
        let flagged = token != 0 && self.pmu.hold(token);
        // Even a foreign interrupt leaves word, so that whatever `hold` did is undone.
        state.deferred.leave_overflow(Context::new(pc).space(space).masked(masked));
        Outcome { ours: flagged || state.deferred.is_clearing(), wake: false }
    }

    /// The session, ready to serve a deferred interrupt, if there is one.
    #[inline(never)]
    fn take_deferred<'a>(&self, state: &'a PerCpu<P, PAGES>) -> Option<Guard<'a, Session<P>>> {
        while state.deferred.is_waiting() {
            let mut session = state.session.try_lock()?;
            let left = state.deferred.take();
            if !session.running {
                continue;
            }
            session.expect(left.context, Detour::Deferred { held: left.overflow });
            let ticked = left.ticks != 0 && self.pmu.tick(&mut session.hardware, left.ticks, false);
            session.lose_others(state.ring(), left.lost_others);
            if left.overflow || ticked {
                return Some(session);
            }
        }
        None
    }
}
