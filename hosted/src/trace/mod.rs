//! What every trace is, whatever its format: a source of records, a description and damage.

#[cfg(feature = "cli")]
#[allow(dead_code, reason = "its writer and its readers are on their way")]
pub mod counted;
mod damage;
#[cfg(feature = "cli")]
pub mod description;
mod source;

pub use damage::Damage;
pub use source::{Pass, Sink, Source};
