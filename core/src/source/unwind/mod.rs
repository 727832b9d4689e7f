//! Call stacks, from the interrupted frame pointer. Start with [`CallStack`].

mod call_stack;
mod frame_pointers;
pub(crate) mod frames;
#[cfg(any(target_arch = "aarch64", target_arch = "riscv64", target_arch = "x86_64"))]
mod here;
mod memory;
mod registers;

pub use call_stack::CallStack;
pub use frame_pointers::FramePointers;
pub use frames::{AnyStack, Frames, NoStack, Unwind};
pub use memory::{Memory, StackBounds, StackMemory};
pub use registers::Registers;
