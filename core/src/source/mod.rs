//! Where samples come from: a driver or the timer, and what the kernel's handler knows.

pub(crate) mod assign;
pub(crate) mod context;
pub mod driver;
pub(crate) mod fallback;
pub(crate) mod timer;
pub mod unwind;
