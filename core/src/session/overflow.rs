//! Serves an overflow interrupt.
//!
//! The counters are paused throughout, so one pass finds every overflow and there is no loop that
//! a stuck flag could keep going.

use super::sample::{put_detail, put_pc, put_stack};
use super::throttle::WINDOW;
use super::{Session, used};
use crate::driver::Pmu;
use crate::record::Throttle;
use crate::store::Ring;
use crate::unwind::Unwind;
use crate::{Context, Flags, Outcome};

/// How far the short path got before it met something that it does not do.
#[derive(Clone, Copy)]
pub(crate) enum Detour {
    NotEntered,
    Entered { overflowed: u64 },
}

impl<P: Pmu> Session<P> {
    /// The usual interrupt: the one sampled event is less than a period late, and there is room.
    /// It calls nothing, so it saves no registers.
    #[inline(always)]
    pub fn serve_plain<U: Unwind>(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        context: &Context<U>,
    ) -> Result<(), Detour> {
        self.short_path_budget = self.short_path_budget.checked_sub(1).ok_or(Detour::NotEntered)?;
        let overflowed = pmu.enter(&mut self.hardware);
        let [slot, ..] = &mut self.slots;
        let total = slot.read(pmu, &self.hardware);
        let late = total.wrapping_sub(slot.due);
        if overflowed != slot.bit
            || late >= slot.rate
            || !self.writer.has_room(slot.sample_words as usize)
        {
            return Err(Detour::Entered { overflowed });
        }
        slot.due = slot.due.wrapping_add(slot.rate);
        slot.load(pmu, &mut self.hardware, total, slot.rate - late);

        let mut out = self.writer.out(ring);
        put_pc(&mut out, slot.id, pmu.now(), context);
        put_detail(&mut out, 1, context.user);
        if U::WALKS && slot.flags.contains(Flags::STACK) {
            put_stack(&mut out, self.stack_depth, context);
        }
        self.writer.commit(ring, out);
        pmu.leave(&mut self.hardware);
        Ok(())
    }

    /// Every other interrupt.
    #[inline(never)]
    pub fn serve<U: Unwind>(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        context: &Context<U>,
        detour: Detour,
    ) -> Outcome {
        if !self.running {
            return Outcome { ours: pmu.is_late(&mut self.hardware), wake: false };
        }
        let overflowed = match detour {
            Detour::NotEntered => pmu.enter(&mut self.hardware),
            Detour::Entered { overflowed } => overflowed,
        };
        let time = pmu.now();
        for index in 0..self.len {
            let Some(slot) = self.slots.get_mut(index).filter(|slot| slot.bit & overflowed != 0)
            else {
                continue;
            };
            let total = slot.current(pmu, &self.hardware);
            let periods = slot.take_periods(total);
            slot.rearm(pmu, &mut self.hardware, total, self.throttle.skipped_periods());
            if periods != 0 {
                self.write_sample(pmu, ring, index, periods, time, context);
            }
        }
        if overflowed != 0 && self.short_path_budget == 0 {
            self.count_interrupt(pmu, ring, time);
        }
        pmu.leave(&mut self.hardware);
        let ours = overflowed != 0 || pmu.is_late(&mut self.hardware);
        Outcome { ours, wake: self.writer.take_wake() }
    }

    #[inline(always)]
    fn count_interrupt(&mut self, pmu: &P, ring: Ring<'_>, entered: u64) {
        match self.throttle.countdown.checked_sub(1) {
            Some(left) => self.throttle.countdown = left,
            None => self.end_window(pmu, ring, entered),
        }
    }

    #[inline(never)]
    fn end_window(&mut self, pmu: &P, ring: Ring<'_>, entered: u64) {
        if let Some(factor) = self.throttle.review(entered, pmu.now()) {
            self.write_small_note(ring, entered, &Throttle::new(factor));
        }
        if self.throttle.has_given_up() {
            for slot in used(&mut self.slots, self.len) {
                slot.reported = if slot.rate == 0 { slot.reported } else { slot.due - slot.rate };
                (slot.rate, slot.due) = (0, u64::MAX);
            }
            pmu.hold(pmu.token(&self.hardware));
        }
        self.open_short_path();
    }

    /// Lets the short path do the counting for the throttle's next window, if it can.
    pub(super) fn open_short_path(&mut self) {
        if self.is_plain() {
            (self.short_path_budget, self.throttle.countdown) = (WINDOW - 1, 0);
        }
    }
}
