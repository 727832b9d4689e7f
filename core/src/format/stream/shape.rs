//! How a sample is told as its differences from the one before. Encoder and decoder share this.

use crate::format::record::{Privilege, Stack};

/// The most frames in one sample's stack.
pub const MAX_FRAMES: usize = 2048;
/// The most branches in one sample.
pub const MAX_BRANCHES: usize = 1024;

/// Bits of a sample's first byte. Each says that a field follows; the rest are as before.
pub(super) mod changed {
    /// Tells a sample from a note, whose first byte is its tag.
    pub const SAMPLE: u8 = 0x80;
    pub const CONTEXT: u8 = 0x01;
    pub const STEP: u8 = 0x02;
    pub const WEIGHT: u8 = 0x04;
    pub const PC: u8 = 0x08;
    pub const STACK: u8 = 0x10;
    pub const LINK: u8 = 0x20;
    /// Branches and a payload follow. These alone are never carried over.
    pub const EXTRA: u8 = 0x40;
}

/// Bits of the byte that follows [`changed::CONTEXT`].
pub(super) mod context {
    pub const PRIVILEGE: u8 = 0x03;
    pub const HAS_PC: u8 = 0x04;
    pub const HAS_TASK: u8 = 0x08;
    pub const HAS_LINK: u8 = 0x10;
    pub const SHAPE: u8 = 0x1f;
    pub const NEW_EVENT: u8 = 0x20;
    pub const NEW_SPACE: u8 = 0x40;
    pub const NEW_TASK: u8 = 0x80;
}

/// Bits of the number that follows the context byte, from version 2 on.
pub(super) mod state {
    pub const MASKED: u64 = 1;
    /// Two bits for the cause of a cut.
    pub const CAUSE_SHIFT: u32 = 1;
    /// Three bits each for the number of words in a stack's `top` and `user_top`.
    pub const TOP_SHIFT: u32 = 3;
    pub const USER_TOP_SHIFT: u32 = 6;
    pub const HAS_USER_LINK: u64 = 1 << 9;
    pub const HALTED: u64 = 1 << 10;
    pub const UNWOUND: u64 = 1 << 11;
}

/// The low bits of the number of new frames.
pub(super) mod stack {
    pub const CUT_SHORT: u64 = 1;
    /// The stack has both kernel and user frames, and the number of the first follows.
    pub const MIXED: u64 = 2;
    pub const FLAG_BITS: u32 = 2;
}

/// The last sample of a packet. All zero at the packet's start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Last {
    /// Of the last record, sample or not.
    pub time: u64,
    pub step: u64,
    pub weight: u64,
    pub space: u64,
    pub task: u64,
    pub link: u64,
    pub state: u64,
    pub epoch: u64,
    pub user_link: u64,
    pub tops: [[u64; Stack::MAX_TOP]; 2],
    /// Kernel and user addresses lie far apart, so each has its own.
    pub kernel_pc: u64,
    pub user_pc: u64,
    pub depth: usize,
    /// The kernel frames of a mixed stack.
    pub split: Option<usize>,
    pub cut_short: bool,
    pub event: u16,
    pub shape: u8,
}

impl Last {
    pub const ZERO: Self = Self {
        time: 0,
        step: 0,
        weight: 0,
        space: 0,
        task: 0,
        link: 0,
        state: 0,
        epoch: 0,
        user_link: 0,
        tops: [[0; Stack::MAX_TOP]; 2],
        kernel_pc: 0,
        user_pc: 0,
        depth: 0,
        split: None,
        cut_short: false,
        event: 0,
        shape: 0,
    };

    #[inline]
    pub fn privilege(&self) -> Privilege {
        Privilege::from_code((self.shape & context::PRIVILEGE).into())
    }

    #[inline]
    pub fn pc(&mut self) -> &mut u64 {
        if self.privilege() == Privilege::User { &mut self.user_pc } else { &mut self.kernel_pc }
    }

    /// The kernel frames of a stack of `depth` that is not mixed.
    #[inline]
    pub fn unmixed(&self, depth: usize) -> usize {
        if self.privilege() == Privilege::User { 0 } else { depth }
    }
}
