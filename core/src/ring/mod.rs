//! The memory that the interrupt writes, and the rules for sharing it.

mod blank;
pub(crate) mod catalog;
pub(crate) mod memory;
pub(crate) mod reservation;
pub(crate) mod snapshot;
#[cfg(test)]
mod tests;
pub(crate) mod try_lock;
pub(crate) mod word;
pub(crate) mod writer;

/// The loom test compiles these files over an atomic of its own.
use core::sync::atomic::AtomicU32;
