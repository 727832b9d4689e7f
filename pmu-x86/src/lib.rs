//! [perfmon](perfmon_core)'s driver for x86-64: Intel's and AMD's counters and last-branch
//! records, with overflows as NMIs.
//!
//! ```
//! # #[cfg(target_arch = "x86_64")] {
//! use perfmon_core::{Controller, OrTimer, Storage};
//! use perfmon_pmu_x86::X86;
//!
//! // Emulators and many virtual machines have no PMU, so fall back to the timer there.
//! type Source = OrTimer<X86>;
//! static STORAGE: Storage<Source, 4, 64> = Storage::new();
//! // SAFETY: this kernel maps the local APIC there, and nothing else in it uses the PMU.
//! static PROFILER: Controller<Source, 4, 64> =
//!     Controller::new(OrTimer::new(unsafe { X86::new(|| 0xfee0_0000) }), &STORAGE);
//!
//! /// Says whether the NMI was a counter's.
//! fn on_nmi(cpu: usize, rip: u64, cs: u64) -> bool {
//!     PROFILER.interrupt(cpu, perfmon_pmu_x86::interrupted(rip, cs)).is_ours()
//! }
//!
//! fn on_timer(cpu: usize, rip: u64, cs: u64) {
//!     PROFILER.tick(cpu, perfmon_pmu_x86::interrupted(rip, cs));
//! }
//! assert!(!PROFILER.is_started(0));
//! # }
//! ```
//!
//! Beside the portable events there are those of [`event_names`], and any other by its
//! [`raw`] code. Samples are dated by the time stamp counter.

#![no_std]
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![allow(clippy::precedence, reason = "bit fields read best as the manuals write them")]

mod branches;
mod constraints;
mod counters;
mod cpu;
mod driver;
mod events;
#[cfg(target_arch = "x86_64")]
mod hardware;
mod identity;
mod probe;
#[doc(hidden)]
pub mod registers;

pub use driver::X86;
pub use events::{Raw, event_names, raw};
#[cfg(target_arch = "x86_64")]
pub use hardware::{interrupted, interrupted_frames};
pub use registers::Hardware;
