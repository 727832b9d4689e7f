//! One CPU's collection. All of it runs under that CPU's claim, perhaps in an NMI.

mod hooks;
mod lifecycle;
mod overflow;
mod pending;
mod sample;
mod schedule;
mod slot;
mod throttle;

pub(crate) use hooks::MAX_NOTE_BYTES;
pub(crate) use overflow::Detour;
use overflow::Interrupt;
pub(crate) use pending::Deferred;
pub(crate) use schedule::{encode, pick_counter};
use slot::Slot;
use throttle::Throttle;

use crate::config::Config;
use crate::ring::Writer;
use crate::source::driver::Pmu;

/// The slots come last, so that all the rest is within reach of short offsets.
#[repr(C)]
pub(crate) struct Session<P: Pmu> {
    pub running: bool,
    /// The first event is the only one that is sampled, for no more than its PC and stack.
    plain: bool,
    branch_depth: u8,
    writer: Writer,
    pub hardware: P::Cpu,
    len: usize,
    interrupt: Interrupt,
    throttle: Throttle,

    /// The first event's due point when the short path was last opened. That path keeps no count,
    /// so its interrupts are told from how far the point has moved.
    short_path_opened_at: Option<u64>,
    /// How many sets of events take turns, and whose turn it is.
    rounds: u32,
    round: u32,
    /// Ticks of collection up to `accounted_at`.
    enabled: u64,
    accounted_at: u64,
    commit_ticks: u64,
    commit_at: u64,
    slots: [Slot; Config::MAX_EVENTS],
}

impl<P: Pmu> Session<P> {
    pub const fn new() -> Self {
        Self {
            short_path_opened_at: None,
            running: false,
            plain: false,
            branch_depth: 0,
            writer: Writer::ZERO,
            hardware: P::IDLE,
            slots: [Slot::ZERO; Config::MAX_EVENTS],
            len: 0,
            interrupt: Interrupt::ZERO,
            throttle: Throttle::ZERO,
            rounds: 0,
            round: 0,
            enabled: 0,
            accounted_at: 0,
            commit_ticks: 0,
            commit_at: 0,
        }
    }

    pub fn take_wake(&mut self) -> bool {
        self.writer.take_wake()
    }
}

/// The slots in use. Not a method, so that a session's other fields can be borrowed beside them.
fn used(slots: &mut [Slot], len: usize) -> &mut [Slot] {
    slots.get_mut(..crate::linked::events(len)).unwrap_or_default()
}
