//! Files and processes. Nothing here knows what a trace is.

pub mod files;
pub mod inputs;
#[cfg(feature = "cli")]
pub mod output;
#[cfg(feature = "cli")]
pub mod process;
#[cfg(feature = "cli")]
pub mod qemu;
#[cfg(feature = "cli")]
pub mod signals;
#[cfg(feature = "cli")]
pub mod supervisor;
pub mod window;
