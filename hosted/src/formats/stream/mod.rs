//! Our own stream of packets: a `.perfmon` file, or a console log with its lines.

mod read;
pub mod runs;
pub mod scanner;
mod write;

pub use read::Stream;
pub use write::PacketWriter;
