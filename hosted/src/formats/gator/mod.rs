//! Arm gator's `.apc` captures: protocols 20 and 21 are read, and 21 is written.
//!
//! What gator calls a frame is a packet here, as in our own stream.

pub mod attrs;
mod read;
pub mod wire;
pub mod xml;

pub use read::{Capture, is_data};

/// The file of packets in a capture's folder.
pub const DATA_FILE: &str = "0000000000";
/// It shows whether line ends have been translated on the way.
pub const CANARY: &[u8] = b"1\n2\r\n3\r4\n\r5";

pub mod packet {
    pub const SUMMARY: i64 = 1;
    pub const BLOCK_COUNTER: i64 = 5;
    pub const EXTERNAL: i64 = 10;
    pub const ATTRS: i64 = 11;
    pub const PERF: i64 = 12;
}

pub mod summary {
    pub const SUMMARY: i64 = 1;
    pub const CORE_NAME: i64 = 3;
}

/// Any higher code is a counter's key.
pub mod block {
    pub const TIME: i64 = 0;
    pub const THREAD: i64 = 1;
    pub const CORE: i64 = 2;
}
