//! Our own stream of packets: a `.perfmon` file, or a console log with its lines.

mod plain;
mod read;
pub mod runs;
pub mod scanner;
mod sort;
mod unfold;
mod write;

pub use read::Stream;
pub use write::PacketWriter;
