//! A CPU's registers, and what they say.

/// The registers that unwinding follows, as far as they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub stack_pointer: Option<u64>,
    pub frame_pointer: Option<u64>,
    pub link: Option<u64>,
}

/// One CPU at one moment.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub pc: u64,
    pub registers: Registers,
    pub is_user: bool,
    pub is_masked: bool,
    pub is_halted: bool,
    /// The physical address of the page table.
    pub space: u64,
    /// The exception level, ring or mode, each of which may see other memory.
    pub level: u64,
    /// The bytes of an address, or 0 in a mode whose stacks are not walked.
    pub word_size: u64,
}

impl Cpu {
    /// One of which only the registers of its stack are known so far.
    pub(super) fn at(
        pc: Option<u64>,
        [stack_pointer, frame_pointer, link]: [Option<u64>; 3],
    ) -> Self {
        let (pc, registers) = (pc.unwrap_or(0), Registers { stack_pointer, frame_pointer, link });
        Self { pc, registers, ..Self::default() }
    }
}
