//! A sampling profiler for kernels: no `std`, no heap, and safe to call from an NMI.
//!
//! ```
//! use perfmon_core::record::Data;
//! use perfmon_core::{Config, Context, Controller, Event, Flags, Storage, Timer};
//!
//! // One CPU and 16 pages. With a PMU, use `perfmon_pmu_arm::Arm` or `perfmon_pmu_x86::X86`.
//! static STORAGE: Storage<Timer, 1, 16> = Storage::new();
//! static PROFILER: Controller<Timer, 1, 16> = Controller::new(Timer::new(|| 0, || 0), &STORAGE);
//!
//! PROFILER.create(16, &Config::with_event(Event::Timer, 1, Flags::PC)?)?;
//! PROFILER.start(0)?;
//! PROFILER.tick(0, Context::new(0x1234)); // In the interrupt handler.
//! PROFILER.stop(0);
//!
//! // Print the trace for `perfmon capture` or `perfmon report`...
//! PROFILER.write_text(|line| print!("{line}"));
//! // ...or read it in place.
//! let trace = PROFILER.trace();
//! let pc = trace.reader().flatten().find_map(|record| match record.data {
//!     Data::Sample(sample) => sample.pc,
//!     _ => None,
//! });
//! assert_eq!(pc, Some(0x1234));
//! # Ok::<(), perfmon_core::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Say what to collect | [`Config`], [`Event`], [`Flags`] |
//! | Collect it | [`Storage`], [`Controller`], and a driver, [`Timer`] or [`OrTimer`] |
//! | Describe the interrupted code | [`Context`], [`unwind`] |
//! | Find out why nothing arrives | [`Controller::self_test`] |
//! | Send the trace away | [`Controller::write_text`], [`Controller::write_trace`], [`Drain`] |
//! | Read it | [`Controller::trace`], [`buffer`], [`stream`], [`record`] |
//! | Only count | [`Counters`] |
//! | Support other hardware | [`driver`] |
//!
//! The kernel stays in charge: this crate owns no vector, interrupt controller, allocator, panic
//! handler or global symbol.

#![no_std]
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]
#![allow(clippy::precedence, reason = "bit fields read best as the manuals write them")]

pub mod buffer;
mod config;
mod context;
mod controller;
mod counters;
pub mod driver;
mod error;
mod event;
mod fallback;
mod linked;
mod pack;
pub mod record;
mod session;
mod store;
pub mod stream;
mod timer;
pub mod unwind;

pub use config::{Config, EventConfig, Mode};
pub use context::{Context, Outcome};
pub use controller::{Controller, Drain, DrainStatus, Fault, Storage, Trace};
pub use counters::Counters;
pub use error::{DecodeError, DecodeErrorKind, Error};
pub use event::{Event, EventId, Flags};
pub use fallback::OrTimer;
pub use record::BufferMode;
pub use stream::Format;
pub use timer::Timer;
