//! Records of where time goes while a task does not run: spans and waits.

use super::sample::{PC_SAMPLE_WORDS, put_call_site};
use super::session::Session;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::size;
use crate::format::event::{EventId, Label};
use crate::format::record::{Leave, LeaveCause, Note};
use crate::ring::memory::Ring;
use crate::source::context::Context;
use crate::source::driver::Pmu;
use crate::source::unwind::AnyStack;

/// Why a task leaves its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Leaving {
    /// It could go on: it was preempted, or it yields.
    Runnable,
    /// It waits for what the label names, until it is [woken](crate::Profiler::wake_task).
    Blocked(Label),
    /// It has ended, so the next task with its number is another.
    Exited,
}

impl<P: Pmu> Session<P> {
    /// Writes the begin of a span that has this `number`, or else its end.
    #[inline(always)]
    pub fn write_span(
        &mut self,
        ring: Ring<'_>,
        time: u64,
        label: Label,
        number: Option<u32>,
    ) -> bool {
        let mut out = self.writer.reserve_inline(ring, size::ONE_VALUE + size::SPAN, time);
        out.time(time);
        out.span(label.0, number);
        self.writer.commit(ring, &out)
    }

    /// Writes why and where the running task leaves, and says whether there was room.
    #[inline(always)]
    pub fn write_leave(
        &mut self,
        ring: Ring<'_>,
        time: u64,
        why: Leaving,
        site: &Context<AnyStack<'_>>,
    ) -> bool {
        let (cause, Label(reason)) = match why {
            Leaving::Runnable => (LeaveCause::Runnable, Label(0)),
            Leaving::Blocked(reason) => (LeaveCause::Blocked, reason),
            Leaving::Exited => (LeaveCause::Exited, Label(0)),
        };
        let stack_words = size::stack(self.stack_depth.into()) + size::STACK_TOPS;
        let words = PC_SAMPLE_WORDS + stack_words + size::NUMBER_NOTE;
        let out = &mut self.writer.reserve(ring, words, time);
        out.time(time);
        if why != Leaving::Exited {
            put_call_site(out, EventId::OFF_CPU, 1, self.stack_depth, site);
        }
        // The cause, and the reason as a number of two bytes.
        out.note(Leave::TAG, &[cause as u8, reason | 0x80, reason >> 7]);
        self.writer.commit(ring, out)
    }
}
