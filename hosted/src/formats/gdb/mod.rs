//! A client of GDB's remote protocol.

mod connection;
mod packet;
mod remote;
mod target;

pub use connection::{Connection, Ended, Silent, garbage};
pub use remote::{Dialect, Remote, Run};
pub use target::{Cluster, Register, Thread};
