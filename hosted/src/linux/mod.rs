//! Collects on Linux, through `perf_event_open`. This module exists only there.

pub(crate) mod command;
mod controller;
mod events;
mod groups;
mod hotplug;
mod kernel_symbols;
mod open;
mod procfs;
mod recorder;
mod ring;
mod sys;
mod totals;

pub use controller::Controller;
