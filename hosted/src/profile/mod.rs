//! A trace's records, filtered and added up. Every view and most exports are made from this.

mod aggregate;
mod callers;
pub mod filter;
mod functions;
pub mod latency;
mod spans;
mod stacks;
mod tally;
pub mod timing;
mod turns;

pub use aggregate::{Edge, Profile};
pub use callers::StackFaults;
pub use filter::Filter;
pub use functions::{FunctionRow, Functions};
pub use tally::Tally;
