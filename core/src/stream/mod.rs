//! The stream: what leaves the machine, and what a `.perfmon` file holds.
//!
//! It is a series of checksummed frames, each of one CPU's records as packed differences. A frame
//! needs no other to be decoded, so damage costs the frames that it touches.

#![forbid(unsafe_code)]

mod decode;
mod encode;
mod frame;
mod outbox;
mod shape;

pub use decode::{Decoder, MAX_BRANCHES, MAX_FRAMES};
#[doc(hidden)]
pub use encode::{Encoder, FrameFull};
pub use frame::{Frame, FrameKind, LINE_PREFIX, MAGIC, MAX_FRAME_BYTES, VERSION};
pub use outbox::Format;
pub(crate) use outbox::Outbox;
