//! Writes one sample's records.

use super::session::{Interrupt, Session};
use super::slot::Slot;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::size;
use crate::format::event::{EventId, Flags};
use crate::ring::memory::Ring;
use crate::ring::reservation::Reservation;
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::frames::{AnyStack, put_any_stack};

/// The most words of a sample with no stack, counts or branches: a TIME, a PC and a DETAIL.
pub(super) const PC_SAMPLE_WORDS: usize = 2 * size::ONE_VALUE + size::PC;

/// The most words that a sample of `slot`'s event takes.
pub(super) fn sample_words(slot: &Slot, followers: usize, branch_depth: usize) -> usize {
    let with = |flag, words| if slot.flags.contains(flag) { words } else { 0 };
    let branches = size::branches_header(branch_depth) + branch_depth * size::BRANCH;
    PC_SAMPLE_WORDS
        + with(Flags::STACK, size::stack(slot.stack_depth.into()) + size::STACK_TOPS)
        + with(Flags::TIMEBASE, followers * size::ONE_VALUE)
        + with(Flags::LAST_BRANCH, branches)
}

#[inline(never)]
fn put_sample(out: &mut Reservation<'_>, slot: &Slot, interrupt: &Interrupt, periods: u64) {
    let Interrupt { context, time, .. } = *interrupt;
    out.time(time);
    match slot.flags.contains(Flags::PC) {
        true => out.pc(slot.id, context.space, context.pc),
        false => out.tick(slot.id),
    }
    out.detail(periods, context.user, context.masked);
}

/// A sample of the place from which the kernel has called us.
#[inline(never)]
pub(super) fn put_call_site(
    out: &mut Reservation<'_>,
    event: EventId,
    periods: u64,
    depth: u8,
    site: &Context<AnyStack<'_>>,
) {
    out.pc(event, site.space, site.pc);
    out.detail(periods, site.user, site.masked);
    if let AnyStack(Some(stack)) = site.stack
        && depth != 0
    {
        put_any_stack(out, depth, site.user, stack);
    }
}

/// The steps are out of line and called one after another, so that their stack frames do not add up.
impl<P: Pmu> Session<P> {
    /// Rearms the counters that have overflowed, and writes their samples.
    #[inline(always)]
    pub(super) fn write_due_samples(&mut self, pmu: &P, ring: Ring<'_>, stack: AnyStack<'_>) {
        while let (index, periods @ 1..) = self.take_overflow(pmu) {
            let Some(slot) = self.slots.all.get(index) else { break };
            let (depth, flags) = (slot.stack_depth, slot.flags);
            let out = &mut self.writer.reserve(ring, slot.sample_words.into(), self.interrupt.time);
            put_sample(out, slot, &self.interrupt, periods);
            if let AnyStack(Some(stack)) = stack
                && depth != 0
            {
                put_any_stack(out, depth, self.interrupt.context.user, stack);
            }
            // After the stop there are no branches, and the final counts cover the followers.
            if self.running && flags.contains(Flags::TIMEBASE) && out.written().is_some() {
                self.put_counts(pmu, out, false);
            }
            if self.running && flags.contains(Flags::LAST_BRANCH) {
                self.put_branches(pmu, out, index);
            }
            if !self.writer.commit(ring, out) {
                self.writer.lose(ring, 1, 0);
            }
        }
    }

    /// Rearms the counters that have overflowed, as far as the next whose event has a sample due.
    /// Returns its index and its periods, or 0 periods at the end. After the stop there are no
    /// counters, and it looks at every event.
    #[inline(never)]
    fn take_overflow(&mut self, pmu: &P) -> (usize, u64) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if self.running && slot.bit & self.interrupt.unserved == 0 {
                continue;
            }
            self.interrupt.unserved &= !slot.bit;
            let total = slot.current(pmu, &self.hardware);
            let periods = slot.take_periods(total);
            if self.running {
                slot.rearm(pmu, &mut self.hardware, total, self.throttle.skipped_periods());
            }
            if periods != 0 {
                return (index, periods);
            }
        }
        (0, 0)
    }

    /// A COUNT for each event that is only counted or, at the `last`, for every event: what its
    /// samples and earlier counts do not cover. So the counts of a lost sample go to the next.
    #[inline(never)]
    pub(super) fn put_counts(&mut self, pmu: &P, out: &mut Reservation<'_>, last: bool) {
        for slot in self.slots.iter_mut().filter(|slot| last || slot.rate == 0) {
            let total = slot.current(pmu, &self.hardware);
            let covered = if slot.rate == 0 { slot.reported } else { slot.sampled() };
            slot.reported = total;
            out.count(slot.id, total.wrapping_sub(covered));
        }
    }

    #[inline(never)]
    fn put_branches(&mut self, pmu: &P, out: &mut Reservation<'_>, index: usize) {
        let space = self.interrupt.context.space;
        let event = self.slots.get(index).map_or(EventId(0), |slot| slot.id);
        let depth = self.branch_depth;
        let (mut header, mut count) = (out.set_aside(size::branches_header(depth.into())), 0);
        pmu.branches(&mut self.hardware, depth.into(), |branch| {
            if count < depth {
                out.branch(&branch);
                count += 1;
            }
        });
        header.branches_header(event, space, count.into(), depth.into());
    }
}
