//! Writes one sample's records.

use super::{Session, used};
use crate::buffer::layout::{MAX_FUCHSIA_BRANCHES, extension_word, fuchsia_word, kind, size};
use crate::driver::Pmu;
use crate::store::{Out, Word};
use crate::unwind::{Frames, Unwind};
use crate::{Config, Context, EventId, Flags};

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

/// A DETAIL record, unless the sample is of the kernel and stands for one period.
#[inline(always)]
pub(super) fn put_detail(out: &mut Out<'_>, periods: u64, user: bool) {
    if user || periods != 1 {
        let [low, high] = halves(periods);
        let flags = if user { kind::USER } else { 0 };
        out.put([extension_word(kind::DETAIL, flags, size::ONE_VALUE), low, high]);
    }
}

#[inline(always)]
pub(super) fn put_stack<U: Unwind>(out: &mut Out<'_>, depth: u8, context: &Context<U>) {
    // It is never more, but this way the compiler knows.
    let depth = usize::from(depth).min(Config::MAX_STACK_DEPTH as usize);
    let room =
        out.words.get(out.at..).and_then(|rest| rest.get(..size::STACK + depth * size::FRAME));
    let Some(([first, kernel_frames, link @ ..], slots)) =
        room.and_then(<[Word]>::split_first_chunk::<{ size::STACK }>)
    else {
        return;
    };
    let mut frames = Frames::new(link, slots.as_chunks().0);
    context.stack.walk(&mut frames);

    let user_from = if context.user { depth } else { frames.user_from.unwrap_or(frames.free()) };
    let words = size::STACK + (depth - frames.free()) * size::FRAME;
    first.set(extension_word(kind::STACK, frames.flags, words));
    kernel_frames.set((depth - user_from) as u32);
    out.at += words;
}

impl<P: Pmu> Session<P> {
    /// The most words that a sample of an event with `flags` takes.
    pub(super) fn sample_words(&self, flags: Flags, followers: usize) -> usize {
        let with = |flag, words| if flags.contains(flag) { words } else { 0 };
        2 * size::ONE_VALUE
            + size::PC
            + with(Flags::STACK, size::STACK + usize::from(self.stack_depth) * size::FRAME)
            + with(Flags::TIMEBASE, followers * size::ONE_VALUE)
            + with(
                Flags::LAST_BRANCH,
                size::LAST_BRANCH + usize::from(self.branch_depth) * size::BRANCH,
            )
    }

    /// Writes a sample of the `index`th event, as far as its stack, where there is room for it.
    #[inline(never)]
    pub(super) fn put_sample<U: Unwind>(
        &self,
        out: &mut Out<'_>,
        index: usize,
        periods: u64,
        time: u64,
        context: &Context<U>,
    ) {
        let Some(slot) = self.slots.get(index) else { return };
        if slot.flags.contains(Flags::PC) {
            put_pc(out, slot.pc_word, time, context);
        } else {
            out.put([
                fuchsia_word(kind::TIME, 0),
                time as u32,
                (time >> 32) as u32,
                fuchsia_word(kind::TICK, slot.id.0),
            ]);
        }
        put_detail(out, periods, context.user);
        if U::WALKS && slot.flags.contains(Flags::STACK) {
            put_stack(out, self.stack_depth, context);
        }
    }

    /// A COUNT for each event that is only counted or, at the `last`, for every event: what its
    /// samples and earlier counts do not cover. So the counts of a lost sample go to the next.
    #[inline(never)]
    pub(super) fn put_counts(&mut self, pmu: &P, out: &mut Out<'_>, last: bool) {
        for slot in used(&mut self.slots, self.len).iter_mut().filter(|slot| last || slot.rate == 0)
        {
            let total = slot.current(pmu, &self.hardware);
            let covered = if slot.rate == 0 { slot.reported } else { slot.sampled() };
            out.record(fuchsia_word(kind::COUNT, slot.id.0), total.wrapping_sub(covered));
            slot.reported = total;
        }
    }

    #[inline(always)]
    pub(super) fn put_branches(&mut self, pmu: &P, out: &mut Out<'_>, event: EventId, space: u64) {
        let depth = usize::from(self.branch_depth);
        let fuchsia = depth <= MAX_FUCHSIA_BRANCHES;
        let mut front = Out { words: out.words, at: out.at };
        out.at += if fuchsia { size::LAST_BRANCH } else { 1 };
        let mut count = 0;
        pmu.branches(&mut self.hardware, depth as u32, |branch| {
            // A driver that passes on too many must not write past the reserved room.
            if count < depth {
                [branch.from(), branch.to(), branch.info()]
                    .into_iter()
                    .for_each(|word| out.put_u64(word));
                count += 1;
            }
        });
        if fuchsia {
            let [space, space_high] = halves(space);
            front.put([fuchsia_word(kind::LAST_BRANCH, event.0), count as u32, space, space_high]);
        } else {
            front.put([extension_word(kind::BRANCHES, 0, 1 + count * size::BRANCH)]);
        }
    }
}
