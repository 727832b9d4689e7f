//! What one CPU knows about the trace that it collects.

use super::slot::Slots;
use super::throttle::Throttle;
use crate::ring::writer::Writer;
use crate::source::context::Context;
use crate::source::driver::Pmu;

/// What the slow path is serving. It is kept here and not in arguments, which would each take a
/// place on the stack.
pub(super) struct Interrupt {
    pub context: Context,
    pub time: u64,
    /// The fast path paused the counters before it gave up.
    pub is_entered: bool,
    /// How long the driver took to enter, if the interrupt is ours and that was timed.
    pub entry_ticks: Option<u64>,
    /// Bits of the counters that have overflowed and are still to be rearmed.
    pub unserved: u64,
}

/// The slots come last, so that all the rest is within reach of short offsets.
#[repr(C)]
pub(crate) struct Session<P: Pmu> {
    pub running: bool,
    /// The first event is the only one that is sampled, for no more than its PC and stack.
    pub(super) fits_fast_path: bool,
    pub(super) branch_depth: u8,
    pub(super) stack_depth: u8,
    pub(super) writer: Writer,
    pub hardware: P::Cpu,
    pub(super) throttle: Throttle,

    /// The first event's due point when the fast path was last opened. That path keeps no count,
    /// so its interrupts are told from how far the point has moved.
    pub(super) fast_path_opened_at: Option<u64>,
    pub(super) interrupt: Interrupt,
    /// How many sets of events take turns, and whose turn it is.
    pub(super) sets: u32,
    pub(super) set: u32,
    /// Ticks of collection up to `accounted_at`.
    pub(super) enabled: u64,
    pub(super) accounted_at: u64,
    pub(super) commit_ticks: u64,
    pub(super) commit_at: u64,
    /// The sum of the due points, if a sample was overdue at the last look.
    pub(super) overdue_at: Option<u64>,
    pub(super) slots: Slots,
}

impl<P: Pmu> Session<P> {
    pub const fn new() -> Self {
        Self {
            running: false,
            fits_fast_path: false,
            branch_depth: 0,
            stack_depth: 0,
            writer: Writer::ZERO,
            hardware: P::IDLE,
            throttle: Throttle::ZERO,
            fast_path_opened_at: None,
            interrupt: Interrupt {
                context: Context::new(0),
                time: 0,
                is_entered: false,
                entry_ticks: None,
                unserved: 0,
            },
            sets: 0,
            set: 0,
            enabled: 0,
            accounted_at: 0,
            commit_ticks: 0,
            commit_at: 0,
            overdue_at: None,
            slots: Slots::ZERO,
        }
    }
}
