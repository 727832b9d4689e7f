//! One CPU's collection. All of it may run in an NMI.
//!
//! [`PerCpu`](state::PerCpu) is the way in. It holds the [`Session`](session::Session) under a lock
//! that is never waited for, and the other files each add one job to the session.

mod hooks;
mod latency;
mod lifecycle;
mod overflow;
mod own_events;
mod pending;
mod sample;
mod schedule;
pub(crate) mod session;
mod slot;
mod stall;
pub(crate) mod state;
mod throttle;

pub(crate) use hooks::MAX_NOTE_BYTES;
pub use latency::Leaving;
