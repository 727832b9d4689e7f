//! A client of GDB's remote protocol, as QEMU's stub speaks it.

mod connection;
mod target;

pub use connection::{Connection, Ended};
pub use target::{Register, Target};
