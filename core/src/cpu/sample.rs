//! Writes one sample's records.

use super::{Session, Slot, used};
use crate::format::buffer::layout::{
    MAX_FUCHSIA_BRANCHES, extension_word, fuchsia_word, kind, size,
};
use crate::format::event::Flags;
use crate::ring::{Out, Ring, Word};
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::{Frames, Unwind};

/// A TIME and a PC record.
#[inline(always)]
pub(super) fn put_pc<U>(out: &mut Out<'_>, pc_word: u32, time: u64, context: &Context<U>) {
    let ([time, time_high], [space, space_high], [pc, pc_high]) =
        (halves(time), halves(context.space), halves(context.pc));
    let time_word = fuchsia_word(kind::TIME, 0);
    out.put([time_word, time, time_high, pc_word, space, space_high, pc, pc_high]);
}

#[inline(always)]
fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// A DETAIL record, unless the sample is of unmasked kernel code and stands for one period.
#[inline(always)]
pub(super) fn put_detail<U>(out: &mut Out<'_>, periods: u64, context: &Context<U>) {
    let Context { user, masked, .. } = *context;
    if user || masked || periods != 1 {
        let [low, high] = halves(periods);
        let flags = if user { kind::USER } else { 0 } | if masked { kind::MASKED } else { 0 };
        out.put([extension_word(kind::DETAIL, flags, size::ONE_VALUE), low, high]);
    }
}

#[inline(always)]
pub(super) fn put_stack(out: &mut Out<'_>, depth: u8, user: bool, stack: &impl Unwind) {
    let depth = usize::from(depth);
    let room =
        out.words.get(out.at..).and_then(|rest| rest.get(..size::STACK + depth * size::FRAME));
    let Some(([first, kernel_frames, link @ ..], slots)) =
        room.and_then(<[Word]>::split_first_chunk::<{ size::STACK }>)
    else {
        return;
    };
    let mut frames = Frames::new(link, slots.as_chunks().0);
    stack.walk(&mut frames);

    // The minimum changes nothing, but this way the compiler knows that the rest fits.
    let words = (depth - frames.free().min(depth)) * size::FRAME;
    let user_from = if user { depth } else { frames.user_from.unwrap_or(frames.free()) };
    first.set(extension_word(kind::STACK, frames.flags, size::STACK) + extension_word(0, 0, words));
    kernel_frames.set((depth - user_from) as u32);
    out.at += size::STACK + words;
}

/// The most words that a sample of `slot`'s event takes.
pub(super) fn sample_words(slot: &Slot, followers: usize, branch_depth: u8) -> usize {
    let flags = slot.flags.as_linked();
    let with = |flag, words| if flags.contains(flag) { words } else { 0 };
    2 * size::ONE_VALUE
        + size::PC
        + with(Flags::STACK, size::STACK + usize::from(slot.stack_depth) * size::FRAME)
        + with(Flags::TIMEBASE, followers * size::ONE_VALUE)
        + with(Flags::LAST_BRANCH, size::LAST_BRANCH + usize::from(branch_depth) * size::BRANCH)
}

/// Each of these writes into room that is reserved, and returns where it ended.
impl<P: Pmu> Session<P> {
    /// Starts a group with the `index`th event's sample, and its stack.
    #[inline(never)]
    pub(super) fn put_sample<U: Unwind>(
        &self,
        ring: Ring<'_>,
        index: usize,
        periods: u64,
        stack: Option<&U>,
    ) -> usize {
        let (mut out, context) = (self.writer.out(ring), &self.interrupt.context);
        let Some(slot) = self.slots.get(index) else { return out.at };
        if slot.flags.contains(Flags::PC) {
            put_pc(&mut out, slot.pc_word, self.interrupt.time, context);
        } else {
            let [time, time_high] = halves(self.interrupt.time);
            let tick = fuchsia_word(kind::TICK, slot.id.0);
            out.put([fuchsia_word(kind::TIME, 0), time, time_high, tick]);
        }
        put_detail(&mut out, periods, context);
        if let Some(stack) =
            stack.filter(|_| U::WALKS && slot.stack_depth != 0 && self.interrupt.is_own())
        {
            put_stack(&mut out, slot.stack_depth, context.user, stack);
        }
        out.at
    }

    /// A COUNT for each event that is only counted or, at the `last`, for every event: what its
    /// samples and earlier counts do not cover. So the counts of a lost sample go to the next.
    #[inline(never)]
    pub(super) fn put_counts(&mut self, pmu: &P, ring: Ring<'_>, at: usize, last: bool) -> usize {
        let mut out = Out { words: ring.words(), at };
        for slot in used(&mut self.slots, self.len).iter_mut().filter(|slot| last || slot.rate == 0)
        {
            let total = slot.current(pmu, &self.hardware);
            let covered = if slot.rate == 0 { slot.reported } else { slot.sampled() };
            slot.reported = total;
            out.record(fuchsia_word(kind::COUNT, slot.id.0), total.wrapping_sub(covered));
        }
        out.at
    }

    #[inline(never)]
    pub(super) fn put_branches(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        at: usize,
        index: usize,
    ) -> usize {
        let depth = usize::from(self.branch_depth);
        let fuchsia = depth <= MAX_FUCHSIA_BRANCHES;
        let start = at + if fuchsia { size::LAST_BRANCH } else { 1 };
        let room = ring.words().get(start..).and_then(|rest| rest.get(..depth * size::BRANCH));
        // A driver that passes on too many finds no room for them.
        let mut out = Out { words: room.unwrap_or_default(), at: 0 };
        pmu.branches(&mut self.hardware, depth as u32, |branch| {
            let ([from, from_high], [to, to_high]) = (halves(branch.from()), halves(branch.to()));
            out.put([from, from_high, to, to_high, branch.info() as u32, 0]);
        });
        let mut front = Out { words: ring.words(), at };
        if fuchsia {
            let event = self.slots.get(index).map_or(0, |slot| slot.id.0);
            let [space, space_high] = halves(self.interrupt.context.space);
            let count = (out.at / size::BRANCH) as u32;
            front.put([fuchsia_word(kind::LAST_BRANCH, event), count, space, space_high]);
        } else {
            front.put([extension_word(kind::BRANCHES, 0, 1 + out.at)]);
        }
        start + out.at
    }
}
