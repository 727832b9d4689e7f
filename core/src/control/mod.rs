//! The kernel's handle on everything: set-up, start and stop, and getting the trace out.
//!
//! There are two handles. A [`Controller`] has its memory from compile time, and a [`Profiler`] is
//! lent it at run time. Each is a thin wrapper around an [`Engine`](engine::Engine), which hides the
//! source's type and the sizes, so that all the logic here is compiled once, in this crate.

mod all_cpus;
mod calls;
mod controller;
mod counters;
mod drain;
mod engine;
mod gate;
mod hardware_check;
mod latency_calls;
mod lifecycle;
mod loan;
mod markers;
mod names;
mod profiler;
mod room;
mod self_test;
mod storage;
mod streaming;
mod text;
mod trace;
mod trace_bytes;
mod whole_trace;

pub use controller::Controller;
pub use counters::Counters;
pub use drain::Drain;
pub use hardware_check::HardwareCheck;
pub use loan::{Driver, Installed, LendError, Loan, Source};
pub use profiler::Profiler;
pub use self_test::Fault;
pub use storage::Storage;
pub use streaming::DrainStatus;
pub use trace::Trace;
pub use trace_bytes::TraceBytes;
