//! Writes one sample's records.

use super::session::Session;
use super::slot::Slot;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::size;
use crate::format::event::{EventId, Flags};
use crate::ring::memory::Ring;
use crate::ring::reservation::Reservation;
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::frames::{AnyStack, Unwind, put_stack};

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

/// Each part of a sample is written out of line, so that their stack frames do not add up.
#[inline(never)]
fn put_sample(
    out: &mut Reservation<'_>,
    slot: &Slot,
    context: &Context<AnyStack<'_>>,
    time: u64,
    periods: u64,
) {
    out.time(time);
    match slot.flags.contains(Flags::PC) {
        true => out.pc(slot.id, context.space, context.pc),
        false => out.tick(slot.id),
    }
    out.detail(periods, context.user, context.masked);
    if context.stack.walks() && slot.stack_depth != 0 {
        put_stack(out, slot.stack_depth, context.user, &context.stack);
    }
}

impl<P: Pmu> Session<P> {
    /// Rearms the counters that have `overflowed`, and writes their samples. After the stop there
    /// are no counters, and it writes every sample that is due.
    #[inline(always)]
    pub(super) fn write_due_samples(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        overflowed: u64,
        context: &Context<AnyStack<'_>>,
        time: u64,
    ) {
        for index in 0..self.slots.len() {
            let Some(slot) = self.slots.get_mut(index) else { break };
            if self.running && slot.bit & overflowed == 0 {
                continue;
            }
            let total = slot.current(pmu, &self.hardware);
            let periods = slot.take_periods(total);
            if self.running {
                slot.rearm(pmu, &mut self.hardware, total, self.throttle.skipped_periods());
            }
            if periods == 0 {
                continue;
            }
            let Some(mut out) = self.writer.reserve(ring, slot.sample_words.into(), time) else {
                self.writer.lose(ring, 1, 0);
                continue;
            };
            put_sample(&mut out, slot, context, time, periods);
            // After the stop there are no branches, and the final counts cover the followers.
            let (id, flags) = (slot.id, if self.running { slot.flags } else { Flags::empty() });
            if flags.contains(Flags::TIMEBASE) {
                self.put_counts(pmu, &mut out, false);
            }
            if flags.contains(Flags::LAST_BRANCH) {
                self.put_branches(pmu, &mut out, id, context.space);
            }
            self.writer.commit(ring, &out);
        }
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
    fn put_branches(&mut self, pmu: &P, out: &mut Reservation<'_>, event: EventId, space: u64) {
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
