//! Serves an overflow interrupt, by a fast path for the usual case and a slow path for any.
//!
//! The counters are paused throughout, so one pass finds every overflow and there is no loop that
//! a stuck flag could keep going.

use super::sample::PC_SAMPLE_WORDS;
use super::session::Session;
use super::throttle::WINDOW;
use crate::config::Config;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::size;
use crate::format::record::{Note, Throttle};
use crate::ring::memory::Ring;
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::frames::{AnyStack, Unwind, put_any_stack, put_stack};

impl<P: Pmu> Session<P> {
    /// The usual interrupt: the one sampled event is less than a period late, and there is room.
    /// It calls nothing, so it saves no registers. `None` leaves the interrupt to the slow path.
    #[inline(always)]
    pub(super) fn serve_fast<U: Unwind>(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        context: &Context<U>,
    ) -> Option<()> {
        // Room for the largest sample of this type, so that no write needs a bounds check.
        const STACK_WORDS: usize = size::stack(Config::MAX_STACK_DEPTH as usize) + size::STACK_TOPS;
        let stack_words = if U::WALKS { STACK_WORDS } else { 0 };
        let mut out = self.writer.reserve_fast(ring, PC_SAMPLE_WORDS + stack_words)?;
        let overflowed = pmu.enter_fast(&mut self.hardware)?;
        let [slot, ..] = &mut self.slots.all;
        let bit = pmu.cycle_counter().map_or(slot.bit, |counter| 1u64.wrapping_shl(counter));
        if overflowed != bit || !slot.take_one_period(pmu, &mut self.hardware) {
            (self.interrupt.is_entered, self.interrupt.unserved) = (true, overflowed);
            return None;
        }
        out.time(pmu.now());
        out.pc(slot.id, context.space, context.pc);
        out.detail(1, context.user, context.masked);
        let depth = slot.stack_depth.min(Config::MAX_STACK_DEPTH as u8);
        if let AnyStack(Some(stack)) = context.stack.as_any()
            && depth != 0
        {
            match U::IS_OUT_OF_LINE {
                true => put_any_stack(&mut out, depth, context.user, stack),
                false => {
                    put_stack(&mut out, depth, context.user, |frames| context.stack.walk(frames))
                }
            }
        }
        // It has room for the largest sample.
        let _ = self.writer.commit(ring, &out);
        pmu.leave_fast(&mut self.hardware);
        Some(())
    }

    /// Serves any interrupt, and says whether it was ours. The steps that it calls call next to
    /// nothing themselves, which keeps the stack shallow.
    #[inline(always)]
    pub(super) fn serve_slow(&mut self, pmu: &P, ring: Ring<'_>, stack: AnyStack<'_>) -> bool {
        if !self.running {
            return pmu.is_late(&mut self.hardware);
        }
        let ours = self.enter(pmu);
        self.write_due_samples(pmu, ring, stack);
        if self.throttle.is_full() {
            self.review_throttle(pmu, ring);
        }
        self.leave(pmu, ring, ours)
    }

    /// Pauses the counters, and says whether any has overflowed.
    #[inline(never)]
    fn enter(&mut self, pmu: &P) -> bool {
        let began = (!core::mem::take(&mut self.interrupt.is_entered)).then(|| pmu.now());
        if began.is_some() {
            self.interrupt.unserved = pmu.enter(&mut self.hardware);
        }
        let (time, ours) = (pmu.now(), self.interrupt.unserved != 0);
        self.interrupt.time = time;
        self.interrupt.entry_ticks = began.filter(|_| ours).map(|began| time.wrapping_sub(began));
        self.count_interrupts(ours);
        ours
    }

    /// Lets the counters run again, and says whether the interrupt was `ours` after all.
    #[inline(never)]
    fn leave(&mut self, pmu: &P, ring: Ring<'_>, ours: bool) -> bool {
        // If the fast path entered this one, the next is left to the slow path to be timed.
        self.open_fast_path(ring, !ours || self.interrupt.entry_ticks.is_some());
        let leaving = pmu.now();
        pmu.leave(&mut self.hardware);
        if let Some(entry) = self.interrupt.entry_ticks {
            // The CPU's own way into the handler and out of it cannot be timed. It is slow where
            // the driver's is, as under a hypervisor, so that counts twice.
            let ways = entry.wrapping_add(pmu.now().wrapping_sub(leaving)).wrapping_mul(2);
            self.throttle.add_cost(leaving.wrapping_sub(self.interrupt.time).wrapping_add(ways));
        }
        let late = !ours && pmu.is_late(&mut self.hardware);
        // It has no sample, but takes nearly as much of the kernel's time.
        self.throttle.count(late.into());
        ours || late
    }

    /// Tells the throttle of this interrupt, and of those that the fast path has served.
    fn count_interrupts(&mut self, ours: bool) {
        let [first, ..] = &self.slots.all;
        let moved = self.fast_path_opened_at.take().map(|opened| first.due.wrapping_sub(opened));
        let fast = moved.and_then(|moved| moved.checked_div(first.rate.into())).unwrap_or(0);
        self.throttle.count(fast.wrapping_add(ours.into()));
    }

    /// Opens it for about one window of the throttle, if it is `wanted` and fits.
    fn open_fast_path(&mut self, ring: Ring<'_>, wanted: bool) {
        let [first, ..] = &self.slots.all;
        let open = wanted && self.fits_fast_path && !self.throttle.is_on();
        self.fast_path_opened_at = open.then_some(first.due);
        let samples = if open { WINDOW as usize } else { 0 };
        self.writer.open_fast_path(ring, samples * usize::from(first.sample_words));
    }

    #[inline(always)]
    fn review_throttle(&mut self, pmu: &P, ring: Ring<'_>) {
        if let Some(factor) = self.throttle.review(self.interrupt.time) {
            self.write_number(ring, self.interrupt.time, Throttle::TAG, factor);
        }
        if self.throttle.has_given_up() {
            for slot in self.slots.iter_mut().filter(|slot| slot.rate != 0) {
                (slot.reported, slot.rate, slot.due) = (slot.sampled(), 0, u64::MAX);
            }
            pmu.hold(pmu.token(&self.hardware));
        }
    }
}
