//! The kernel of `programs/counted`, whose counts and stacks are known.

mod guest;
mod truth;

pub use guest::{Board, Guest, Switch};
pub use truth::Truth;
