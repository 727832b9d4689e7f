//! The memory that the interrupt writes, and the rules for sharing it.

mod blank;
mod catalog;
mod claim;
mod frozen;
mod out;
mod ring;
#[cfg(test)]
mod tests;
mod word;
mod writer;

pub(crate) use catalog::Catalog;
pub(crate) use claim::{Claim, Claimed};
pub(crate) use frozen::Frozen;
pub(crate) use out::{Out, note_words};
pub(crate) use ring::{Memory, Page, Ring};
pub(crate) use word::Word;
pub(crate) use writer::Writer;

use core::sync::atomic::AtomicU32;
