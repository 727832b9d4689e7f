//! Call stacks, from the interrupted frame pointer.

mod frame_pointers;
pub(crate) mod frames;

pub use frame_pointers::{FramePointers, StackBounds, StackMemory};
pub use frames::{AnyStack, Frames, NoStack, Unwind};
