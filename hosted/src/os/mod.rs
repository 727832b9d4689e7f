//! Files and processes. Nothing here knows what a trace is.

pub mod files;
#[cfg(feature = "cli")]
pub mod output;
#[cfg(feature = "cli")]
pub mod process;
pub mod window;
