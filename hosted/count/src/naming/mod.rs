//! Names code by its bytes: finds the file of each page that a guest runs, and where that file lies.
//!
//! Whole pages are compared, and not only what has run of them. So a file is known at its first
//! instruction, and two programs at one address are told apart even in the code that they share.

mod catalog;
mod pages;
mod spaces;
mod verdicts;

#[cfg(test)]
mod tests;

pub use catalog::{File, Fit, Trust};
pub use pages::{Page, PageId, Pages};
pub use spaces::{SpaceId, Spaces};
pub use verdicts::{Sight, Verdicts};
