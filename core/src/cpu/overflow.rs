//! Serves an overflow interrupt.
//!
//! The counters are paused throughout, so one pass finds every overflow and there is no loop that
//! a stuck flag could keep going.

use super::sample::{put_detail, put_pc, put_stack};
use super::throttle::WINDOW;
use super::{Session, Slot, used};
use crate::format::buffer::layout::size;
use crate::format::event::Flags;
use crate::format::record::{Note, Throttle};
use crate::ring::{Out, Ring};
use crate::source::context::{Context, Outcome};
use crate::source::driver::Pmu;
use crate::source::unwind::Unwind;

/// How far an interrupt got before it met something that the short path does not do.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Detour {
    NotEntered,
    /// It landed in another call. The driver has `held` it, unless it was only a tick.
    Deferred {
        held: bool,
    },
    Entered {
        overflowed: u64,
    },
}

/// The interrupt that is being served. It is kept here and not in arguments, which would each take
/// a place on the stack.
pub(super) struct Interrupt {
    pub context: Context,
    pub time: u64,
    detour: Detour,
    /// Bits of the counters that have overflowed and are still to be rearmed.
    unserved: u64,
    ours: bool,
}

impl Interrupt {
    pub const ZERO: Self = Self {
        context: Context::new(0),
        time: 0,
        detour: Detour::NotEntered,
        unserved: 0,
        ours: false,
    };

    /// Whether it is that of the handler which serves it, so that its stack is still there.
    pub fn is_own(&self) -> bool {
        !matches!(self.detour, Detour::Deferred { .. })
    }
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
            (PLAIN + size::STACK + u8::MAX as usize * size::FRAME).next_multiple_of(64);
        let room = match U::WALKS {
            true => {
                self.writer.short_path::<WITH_STACK>(ring).map(|(head, words)| (head, &words[..]))
            }
            false => self.writer.short_path::<PLAIN>(ring).map(|(head, words)| (head, &words[..])),
        };
        let (head, words) = room.ok_or(Detour::NotEntered)?;
        let overflowed = pmu.enter(&mut self.hardware);
        let [slot, ..] = &mut self.slots;
        let bit = pmu.cycle_counter().map_or(slot.bit, |counter| 1 << counter);
        if overflowed != bit || !slot.take_one_period(pmu, &mut self.hardware) {
            return Err(Detour::Entered { overflowed });
        }
        let mut out = Out { words, at: 0 };
        put_pc(&mut out, slot.pc_word, pmu.now(), context);
        if U::WALKS && slot.stack_depth != 0 {
            put_stack(&mut out, slot.stack_depth, context.user, &context.stack);
        }
        put_detail(&mut out, 1, context);
        self.writer.commit(ring, head + out.at);
        pmu.leave(&mut self.hardware);
        Ok(())
    }

    /// Says what [`serve`](Self::serve) is to serve.
    #[inline(always)]
    pub fn expect(&mut self, context: Context, detour: Detour) {
        (self.interrupt.context, self.interrupt.detour) = (context, detour);
    }

    /// Serves every other interrupt. The steps that it calls call next to nothing themselves, which
    /// keeps the stack shallow. `stack` is that of the caller's own interrupt.
    #[inline(always)]
    pub fn serve<U: Unwind>(&mut self, pmu: &P, ring: Ring<'_>, stack: Option<&U>) -> Outcome {
        if !self.running {
            return Outcome { ours: pmu.is_late(&mut self.hardware), wake: false };
        }
        self.enter(pmu);
        while let (index, periods @ 1..) = self.take_overflow(pmu) {
            self.write_sample(pmu, ring, index, periods, stack);
        }
        if self.throttle.is_full() {
            self.end_window(pmu, ring);
        }
        self.leave(pmu)
    }

    /// Pauses the counters, and finds those that have overflowed.
    #[inline(never)]
    fn enter(&mut self, pmu: &P) {
        let overflowed = match self.interrupt.detour {
            Detour::Entered { overflowed } => overflowed,
            _ => pmu.enter(&mut self.hardware),
        };
        let interrupt = &mut self.interrupt;
        (interrupt.time, interrupt.unserved, interrupt.ours) =
            (pmu.now(), overflowed, overflowed != 0);
        // The short path keeps no count of its interrupts, and this one is about to move the due point.
        let [first, ..] = &self.slots;
        let moved = self.short_path_opened_at.take().map(|opened| first.due.wrapping_sub(opened));
        let short = moved.and_then(|moved| moved.checked_div(first.rate.into())).unwrap_or(0);
        self.throttle.count(short.wrapping_add(interrupt.ours.into()));
    }

    /// Rearms the events that have overflowed, as far as the next that has a sample due. Returns its
    /// index and its periods, or 0 periods at the end.
    #[inline(never)]
    fn take_overflow(&mut self, pmu: &P) -> (usize, u64) {
        for (index, slot) in used(&mut self.slots, self.len).iter_mut().enumerate() {
            if slot.bit & self.interrupt.unserved != 0 {
                self.interrupt.unserved &= !slot.bit;
                let total = slot.current(pmu, &self.hardware);
                let periods = slot.take_periods(total);
                slot.rearm(pmu, &mut self.hardware, total, self.throttle.skipped_periods());
                if periods != 0 {
                    return (index, periods);
                }
            }
        }
        (0, 0)
    }

    /// Lets the counters run again.
    #[inline(never)]
    fn leave(&mut self, pmu: &P) -> Outcome {
        let [first, ..] = &self.slots;
        let open = self.plain && !self.throttle.is_on();
        self.short_path_opened_at = open.then_some(first.due);
        self.writer
            .open_short_path(if open { WINDOW as usize } else { 0 }, first.sample_words as usize);
        pmu.leave(&mut self.hardware);
        let ours = self.interrupt.ours || pmu.is_late(&mut self.hardware);
        if self.interrupt.detour == (Detour::Deferred { held: true }) {
            pmu.unhold(&mut self.hardware);
        }
        Outcome { ours: ours && self.interrupt.is_own(), wake: self.writer.take_wake() }
    }

    /// Writes a sample of the `index`th event, or counts it as lost.
    #[inline(always)]
    fn write_sample<U: Unwind>(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        index: usize,
        periods: u64,
        stack: Option<&U>,
    ) {
        let Some(&Slot { flags, sample_words, .. }) = self.slots.get(index) else { return };
        if !self.writer.reserve(ring, sample_words as usize, self.interrupt.time) {
            return self.writer.lose(ring, 1, 0);
        }
        let mut end = self.put_sample(ring, index, periods, stack);
        if flags.contains(Flags::TIMEBASE) {
            end = self.put_counts(pmu, ring, end, false);
        }
        if flags.as_linked().contains(Flags::LAST_BRANCH) {
            end = self.put_branches(pmu, ring, end, index);
        }
        self.writer.commit(ring, end);
    }

    #[inline(always)]
    fn end_window(&mut self, pmu: &P, ring: Ring<'_>) {
        if let Some(factor) = self.throttle.review(self.interrupt.time, pmu.now()) {
            self.write_number(ring, self.interrupt.time, Throttle::TAG, factor);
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
