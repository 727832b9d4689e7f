//! One event's 64-bit total over a narrower counter, and when it is sampled next.
//!
//! A counter is only ever written while it is paused, after its reading has gone into the total.
//! So no event is dropped, however late the interrupt comes.

use crate::format::event::{EventId, Flags};
use crate::linked;
use crate::source::driver::Pmu;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Slot {
    /// The total when the counter held `loaded`.
    pub total: u64,
    loaded: u64,
    mask: u64,
    /// The total at which a sample is due. `u64::MAX` if the event is only counted.
    pub due: u64,
    /// The counter's bit among overflow flags, or 0 while the event has no counter.
    pub bit: u64,
    pub counter: u32,
    pub rate: u32,
    /// The first word of its PC records.
    pub pc_word: u32,
    /// The most words that a sample takes.
    pub sample_words: u32,
    pub flags: Flags,
    pub id: EventId,
    /// 0 if no stack is recorded.
    pub stack_depth: u8,
    /// A bit for each round in which the event has its counter.
    pub rounds: u32,
    pub select: u64,
    /// Bits of the counters that can count it.
    pub allowed: u64,
    /// The total that COUNT records have covered, for an event that is only counted.
    pub reported: u64,
    /// The total when the running task's turn began.
    pub at_switch: u64,
    /// Ticks for which it had a counter.
    pub running: u64,
}

impl Slot {
    pub const ZERO: Self = Self {
        total: 0,
        loaded: 0,
        mask: 0,
        due: 0,
        rate: 0,
        bit: 0,
        counter: 0,
        pc_word: 0,
        sample_words: 0,
        flags: Flags::empty(),
        id: EventId(0),
        stack_depth: 0,
        rounds: 0,
        select: 0,
        allowed: 0,
        reported: 0,
        at_switch: 0,
        running: 0,
    };

    /// The counter, but the compiler sees when it can only be that of the cycles.
    #[inline(always)]
    fn counter(&self, pmu: &impl Pmu) -> u32 {
        pmu.cycle_counter().filter(|_| !linked::OTHER_EVENTS.is_used()).unwrap_or(self.counter)
    }

    /// The total now.
    #[inline(never)]
    pub fn current<P: Pmu>(&self, pmu: &P, cpu: &P::Cpu) -> u64 {
        if self.bit == 0 { self.total } else { self.total_at(pmu.read(cpu, self.counter(pmu))) }
    }

    #[inline(always)]
    fn total_at(&self, reading: u64) -> u64 {
        self.total.wrapping_add(reading.wrapping_sub(self.loaded) & self.mask)
    }

    /// Moves on by one period and rearms, if exactly one is due.
    #[inline(always)]
    pub fn take_one_period<P: Pmu>(&mut self, pmu: &P, cpu: &mut P::Cpu) -> bool {
        let counter = pmu.cycle_counter().unwrap_or(self.counter);
        let total = self.total_at(pmu.read(cpu, counter));
        let (late, rate) = (total.wrapping_sub(self.due), u64::from(self.rate));
        if late >= rate {
            return false;
        }
        (self.total, self.due) = (total, self.due.wrapping_add(rate));
        self.loaded = pmu.load(cpu, counter, rate - late);
        true
    }

    /// The total that samples have covered.
    pub fn sampled(&self) -> u64 {
        self.due.wrapping_sub(self.rate.into())
    }

    /// Moves the due point past `total`, and returns how many periods that took.
    pub fn take_periods(&mut self, total: u64) -> u64 {
        let late = total.checked_sub(self.due).and_then(|late| late.checked_div(self.rate.into()));
        let periods = late.map_or(0, |whole| whole + 1);
        self.due = self.due.wrapping_add(periods.wrapping_mul(self.rate.into()));
        periods
    }

    /// Sets the paused counter to overflow when a sample is due, `skipped` periods later.
    #[inline(never)]
    pub fn rearm<P: Pmu>(&mut self, pmu: &P, cpu: &mut P::Cpu, total: u64, skipped: u64) {
        let distance =
            self.due.saturating_sub(total).saturating_add(skipped * u64::from(self.rate));
        (self.total, self.loaded) = (total, pmu.load(cpu, self.counter(pmu), distance.max(1)));
    }

    pub fn mount<P: Pmu>(&mut self, pmu: &P, cpu: &mut P::Cpu, skipped: u64) {
        let counter = self.counter(pmu);
        self.bit = 1u64.wrapping_shl(counter);
        self.mask = u64::MAX.wrapping_shr(pmu.width(cpu, counter).wrapping_neg());
        pmu.program(cpu, counter, self.select);
        self.rearm(pmu, cpu, self.total, skipped);
    }

    pub fn unmount<P: Pmu>(&mut self, pmu: &P, cpu: &mut P::Cpu) {
        if self.bit != 0 {
            self.total = self.current(pmu, cpu);
            self.bit = 0;
            pmu.release(cpu, self.counter(pmu));
        }
    }
}
