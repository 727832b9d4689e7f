//! Events that the kernel counts itself, sampled by their weight.
//!
//! An event's total is a line that is cut into periods, and each period has one point. A call
//! whose weight covers points is sampled, and weighs a period for each. A point has a random place
//! in its period, because a kernel that repeats itself would keep step with a fixed one.

use super::sample::{PC_SAMPLE_WORDS, put_call_site};
use super::session::Session;
use crate::config::Config;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::size;
use crate::format::event::{Event, EventId, Flags, Label};
use crate::ring::memory::Ring;
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::AnyStack;

impl<P: Pmu> Session<P> {
    /// Gives them the slots after those of the counters, and leaves their totals as they are.
    #[inline(never)]
    pub(super) fn add_own_events(&mut self, config: &Config) {
        (self.slots.own, self.stack_depth) = (0, config.options.stack_depth);
        for event in config.events() {
            let Event::Own(label) = event.event else { continue };
            self.slots.own += 1;
            let Some(slot) = self.slots.own_mut().last_mut() else { break };
            (slot.id, slot.rate, slot.flags) = (EventId::own(label), event.rate, event.flags);
            let has_stacks = event.flags.contains(Flags::STACK);
            slot.stack_depth = if has_stacks { config.options.stack_depth } else { 0 };
        }
    }

    /// Adds `weight` to the event of `label`, if the trace has one, and writes any sample.
    #[inline(always)]
    pub fn count_event(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        label: Label,
        [weight, key]: [u64; 2],
        site: &Context<AnyStack<'_>>,
    ) {
        let id = EventId::own(label);
        let Some(slot) = self.slots.own_mut().iter_mut().find(|slot| slot.id == id) else { return };
        let before = points_below(slot.total, slot.rate);
        slot.total = slot.total.saturating_add(weight);
        let (periods, depth) = (points_below(slot.total, slot.rate) - before, slot.stack_depth);
        if periods == 0 {
            return;
        }
        let words =
            PC_SAMPLE_WORDS + size::stack(depth.into()) + size::STACK_TOPS + size::ONE_VALUE;
        let time = pmu.now();
        let out = &mut self.writer.reserve(ring, words, time);
        out.time(time);
        put_call_site(out, id, periods, depth, site);
        out.key(key);
        if !self.writer.commit(ring, out) {
            self.writer.lose(ring, 1, 0);
        }
    }
}

/// How many points lie below `total`. An event with no period has none.
#[inline(never)]
fn points_below(total: u64, period: u32) -> u64 {
    let Some(whole) = total.checked_div(period.into()) else { return 0 };
    let place = (u64::from(scramble(whole)) * u64::from(period)) >> 32;
    whole + u64::from(place < total - whole * u64::from(period))
}

/// A multiplicative hash, with a second round so that neighbours are not related.
fn scramble(number: u64) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let first = number.wrapping_add(1).wrapping_mul(GOLDEN_RATIO);
    ((first ^ first >> 32).wrapping_mul(GOLDEN_RATIO) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use super::points_below;

    #[test]
    fn a_pattern_as_long_as_the_period_is_sampled_by_weight() {
        let in_first_fifth =
            |start: u64| points_below(start + 200, 1000) - points_below(start, 1000);
        let sampled: u64 = (0..100_000).map(|round| in_first_fifth(round * 1000)).sum();
        assert!(sampled.abs_diff(20_000) < 400, "{sampled}");
        assert_eq!(points_below(100_000 * 1000, 1000), 100_000);
        assert_eq!([points_below(u64::MAX, 1), points_below(7, 0)], [u64::MAX, 0]);
    }
}
