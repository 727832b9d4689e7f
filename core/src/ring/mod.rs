//! The memory that the interrupt writes, and the rules for sharing it.

mod blank;
mod catalog;
mod memory;
mod reservation;
mod snapshot;
#[cfg(test)]
mod tests;
mod try_lock;
mod word;
mod writer;

pub(crate) use catalog::Catalog;
pub(crate) use memory::{Memory, Page, Ring};
pub(crate) use reservation::{Out, note_words};
pub(crate) use snapshot::Snapshot;
pub(crate) use try_lock::{Guard, TryLock};
pub(crate) use word::Word;
pub(crate) use writer::Writer;

use core::sync::atomic::AtomicU32;
