//! Collects on Linux, through `perf_event_open`. This module exists only there.

mod controller;
pub(crate) mod events;
pub(crate) mod groups;
pub(crate) mod hotplug;
mod images;
mod kernel_symbols;
pub(crate) mod open;
pub(crate) mod probe;
pub(crate) mod procfs;
pub(crate) mod recorder;
mod ring;
mod sys;
pub(crate) mod totals;

pub use controller::Controller;
