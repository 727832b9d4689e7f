//! Opens any kind of input as a series of records.

mod choices;
mod detect;
mod trace;

pub use choices::Choices;
pub use trace::Trace;
