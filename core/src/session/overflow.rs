//! Serves an overflow interrupt.
//!
//! The counters are paused throughout, so one pass finds every overflow and there is no loop that
//! a stuck flag could keep going.

use super::sample::{put_detail, put_pc, put_stack};
use super::throttle::WINDOW;
use super::{Session, Slot, used};
use crate::buffer::layout::size;
use crate::driver::Pmu;
use crate::record::Throttle;
use crate::store::{Out, Ring};
use crate::unwind::Unwind;
use crate::{Config, Context, Flags, Outcome};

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
        // Round numbers make the limit a constant that takes one instruction.
        const PLAIN: usize = (2 * size::ONE_VALUE + size::PC).next_power_of_two();
        const WITH_STACK: usize =
            PLAIN + size::STACK + Config::MAX_STACK_DEPTH as usize * size::FRAME;
        let room = match U::WALKS {
            true => {
                self.writer.short_path::<WITH_STACK>(ring).map(|(head, words)| (head, &words[..]))
            }
            false => self.writer.short_path::<PLAIN>(ring).map(|(head, words)| (head, &words[..])),
        };
        let (head, words) = room.ok_or(Detour::NotEntered)?;
        let overflowed = pmu.enter(&mut self.hardware);
        let [slot, ..] = &mut self.slots;
        let bit = P::USUAL_COUNTER.map_or(slot.bit, |counter| 1 << counter);
        if overflowed != bit || !slot.take_one_period(pmu, &mut self.hardware) {
            return Err(Detour::Entered { overflowed });
        }
        let mut out = Out { words, at: 0 };
        put_pc(&mut out, slot.pc_word, pmu.now(), context);
        put_detail(&mut out, 1, context.user);
        if U::WALKS && slot.flags.contains(Flags::STACK) {
            put_stack(&mut out, self.stack_depth, context);
        }
        self.writer.commit_up_to(ring, head + out.at);
        pmu.leave(&mut self.hardware);
        Ok(())
    }

    /// Every other interrupt. The steps that it calls call next to nothing themselves, which keeps
    /// the stack shallow.
    #[inline(always)]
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
        self.close_short_path();
        for index in 0..self.len {
            if let periods @ 1.. = self.take_periods(pmu, index, overflowed) {
                self.write_sample(pmu, ring, index, periods, time, context);
            }
        }
        if overflowed != 0 && self.throttle.count(1) {
            self.end_window(pmu, ring, time);
        }
        self.open_short_path();
        pmu.leave(&mut self.hardware);
        let ours = overflowed != 0 || pmu.is_late(&mut self.hardware);
        Outcome { ours, wake: self.writer.take_wake() }
    }

    /// Rearms the `index`th event if it has overflowed, and returns how many periods are due.
    #[inline(never)]
    fn take_periods(&mut self, pmu: &P, index: usize, overflowed: u64) -> u64 {
        let Some(slot) = self.slots.get_mut(index).filter(|slot| slot.bit & overflowed != 0) else {
            return 0;
        };
        let total = slot.current(pmu, &self.hardware);
        let periods = slot.take_periods(total);
        slot.rearm(pmu, &mut self.hardware, total, self.throttle.skipped_periods());
        periods
    }

    /// Writes a sample of the `index`th event, or counts it as lost.
    #[inline(always)]
    fn write_sample<U: Unwind>(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        index: usize,
        periods: u64,
        time: u64,
        context: &Context<U>,
    ) {
        let Some(&Slot { id, flags, sample_words, .. }) = self.slots.get(index) else { return };
        let Some(mut out) = self.writer.reserve(ring, sample_words as usize, time) else {
            return self.writer.lose(ring, 1, 0);
        };
        self.put_sample(&mut out, index, periods, time, context);
        if flags.contains(Flags::TIMEBASE) {
            self.put_counts(pmu, &mut out, false);
        }
        if flags.contains(Flags::LAST_BRANCH) {
            self.put_branches(pmu, &mut out, id, context.space);
        }
        self.writer.commit(ring, out);
    }

    /// Counts the interrupts that took the short path, before this one moves the due point.
    #[inline(never)]
    fn close_short_path(&mut self) {
        let [first, ..] = &self.slots;
        let moved = self.short_path_opened_at.take().map(|opened| first.due.wrapping_sub(opened));
        self.throttle
            .count(moved.and_then(|moved| moved.checked_div(first.rate.into())).unwrap_or(0));
    }

    #[inline(never)]
    fn open_short_path(&mut self) {
        let [first, ..] = &self.slots;
        let open = self.plain && !self.throttle.is_on();
        self.short_path_opened_at = open.then_some(first.due);
        self.writer
            .open_short_path(if open { WINDOW as usize } else { 0 }, first.sample_words as usize);
    }

    #[inline(always)]
    fn end_window(&mut self, pmu: &P, ring: Ring<'_>, entered: u64) {
        if let Some(factor) = self.throttle.review(entered, pmu.now()) {
            self.write_small_note(ring, entered, &Throttle::new(factor));
        }
        if self.throttle.has_given_up() {
            self.give_up_sampling(pmu);
        }
    }

    #[inline(never)]
    fn give_up_sampling(&mut self, pmu: &P) {
        for slot in used(&mut self.slots, self.len).iter_mut().filter(|slot| slot.rate != 0) {
            (slot.reported, slot.rate, slot.due) = (slot.sampled(), 0, u64::MAX);
        }
        pmu.hold(pmu.token(&self.hardware));
    }
}
