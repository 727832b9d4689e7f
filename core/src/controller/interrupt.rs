//! The two calls that a kernel makes from its interrupt handlers.

use super::Controller;
use super::storage::PerCpu;
use crate::driver::Pmu;
use crate::session::{Detour, Session};
use crate::store::Claimed;
use crate::unwind::Unwind;
use crate::{Context, Outcome};

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Serves the PMU's overflow interrupt on `cpu`, which is the CPU that this runs on.
    ///
    /// It takes no lock, cannot panic and is bounded in time and stack. It may be an NMI that
    /// lands inside any other call of this crate. Call it before the end-of-interrupt.
    #[inline(always)]
    pub fn interrupt<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        let Some(&state) = self.cpus.get(cpu) else { return Outcome::FOREIGN };
        let Some(mut session) = state.session.attempt() else {
            return self.defer_overflow(state, context.pc, context.space);
        };
        if let Err(detour) = session.serve_plain(&self.pmu, state.ring(), &context) {
            core::hint::cold_path();
            // A copy, so that the short path does not have to put its context in memory.
            let Context { pc, space, user, stack } = context;
            return self.serve(state, session, &Context { pc, space, user, stack }, detour);
        }
        self.release(state, session, Outcome::SERVED)
    }

    /// Tells the controller of a timer tick on `cpu`, which is the CPU that this runs on.
    ///
    /// The timer source takes its samples here, multiplexed events take turns, and a stream's
    /// commit deadline is checked. A kernel that uses none of these need not call it. It gives the
    /// same guarantees as [`interrupt`](Self::interrupt).
    #[inline]
    pub fn tick<U: Unwind>(&self, cpu: usize, context: Context<U>) -> Outcome {
        let Some(state) = self.storage.cpus.get(cpu) else { return Outcome::FOREIGN };
        let Some(mut session) = state.session.attempt() else {
            state.deferred.leave_tick(context.pc, context.space);
            return Outcome::FOREIGN;
        };
        let overflowed = session.running && self.pmu.tick(&mut session.hardware, 1, context.user);
        if session.takes_turns() {
            state.deferred.while_clearing(|| session.rotate(&self.pmu));
        }
        session.check_deadline(&self.pmu, state.ring());
        let outcome = Outcome { ours: overflowed, wake: session.take_wake() };
        match overflowed.then(|| session.serve_plain(&self.pmu, state.ring(), &context)) {
            Some(Err(detour)) => self.serve(state, session, &context, detour).or(outcome),
            _ => self.release(state, session, outcome),
        }
    }

    #[inline(always)]
    fn serve<U: Unwind>(
        &self,
        state: &PerCpu<P, PAGES>,
        mut session: Claimed<'_, Session<P>>,
        context: &Context<U>,
        detour: Detour,
    ) -> Outcome {
        let outcome = self.serve_claimed(state, &mut session, context, detour);
        self.release(state, session, outcome)
    }

    #[inline(never)]
    fn serve_claimed<U: Unwind>(
        &self,
        state: &PerCpu<P, PAGES>,
        session: &mut Session<P>,
        context: &Context<U>,
        detour: Detour,
    ) -> Outcome {
        session.serve(&self.pmu, state.ring(), context, detour)
    }

    #[cold]
    #[inline(never)]
    fn defer_overflow(&self, state: &PerCpu<P, PAGES>, pc: u64, space: u64) -> Outcome {
        let token = state.deferred.token();
        let flagged = token != 0 && self.pmu.hold(token);
        // Even a foreign interrupt leaves word, so that whatever `hold` did is undone.
        state.deferred.leave_overflow(pc, space);
        Outcome { ours: flagged || state.deferred.is_clearing(), wake: false }
    }

    /// Lets go of the claim, and does what interrupts could not while it was held.
    #[inline(always)]
    pub(super) fn release(
        &self,
        state: &PerCpu<P, PAGES>,
        session: Claimed<'_, Session<P>>,
        outcome: Outcome,
    ) -> Outcome {
        drop(session);
        if state.deferred.is_waiting() {
            return Outcome { wake: self.serve_deferred(state) | outcome.wake, ..outcome };
        }
        outcome
    }

    /// Goes round again only if another interrupt lands meanwhile, which throttling puts an end to.
    #[cold]
    #[inline(never)]
    fn serve_deferred(&self, state: &PerCpu<P, PAGES>) -> bool {
        let mut wake = false;
        while state.deferred.is_waiting() {
            let Some(mut session) = state.session.attempt() else { break };
            let left = state.deferred.take();
            if !session.running {
                continue;
            }
            session.lose_others(state.ring(), left.lost_others);
            let ticked = left.ticks != 0 && self.pmu.tick(&mut session.hardware, left.ticks, false);
            if left.overflow || ticked {
                wake |=
                    self.serve_claimed(state, &mut session, &left.context, Detour::NotEntered).wake;
            }
            if left.overflow {
                self.pmu.unhold(&mut session.hardware);
            }
        }
        wake
    }
}
