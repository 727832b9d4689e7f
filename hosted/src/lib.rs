//! The hosted half of [perfmon](perfmon_core): opens any trace as the core's records.
//!
//! ```
//! use perfmon_core::record::Data;
//! use perfmon_hosted::Trace;
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/v1.perfmon");
//! let mut samples = 0;
//! let damage = Trace::open(path)?.for_each(|record| {
//!     samples += u64::from(matches!(record.data, Data::Sample(_)));
//! })?;
//! assert!(samples > 0 && damage.is_none());
//! # Ok::<(), perfmon_hosted::Error>(())
//! ```
//!
//! Reports and exports are those of the `perfmon` command, which this package also holds.

mod capture;
mod cli;
mod description;
mod dump;
mod error;
mod export;
mod fuchsia;
mod gator;
mod input;
#[cfg(target_os = "linux")]
pub mod linux;
mod output;
mod perf;
mod profile;
mod report;
mod symbols;
mod text;
mod warnings;

#[doc(hidden)]
pub use cli::run_command_line;
pub use error::Error;
pub use input::{Damage, Trace};
