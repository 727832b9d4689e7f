//! Machine code, as far as its flow and its effects on interrupts and the stack go.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// May unmask interrupts.
    Unmask,
    SystemCall,
    /// Sleeps until an interrupt comes.
    Wait,
    /// Goes to the address or to the next instruction.
    Branch(u64),
    /// The address is `None` if it is not in the instruction.
    Jump(Option<u64>),
    Call(Option<u64>),
    Return,
    ReturnFromTrap,
}

/// The stack pointer is followed on x86 alone, where it leads to the return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEffect {
    None,
    /// Lowers the stack pointer by so many bytes.
    Grow(i32),
    /// Changes it by an amount that is not in the instruction.
    SetStackPointer,
    /// From the stack pointer.
    SetFramePointer,
    SaveLink,
    /// Loads these from the stack.
    Restore {
        frame_pointer: bool,
        link: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    pub effect: Effect,
    pub stack_effect: StackEffect,
}

/// `width` bits of `word`, from bit `low` up.
pub(super) fn bits(word: u32, low: u32, width: u32) -> u32 {
    word >> low & ((1 << width) - 1)
}

/// `address` plus an `offset` that is a signed number of `width` bits.
pub(super) fn relative(address: u64, offset: u32, width: u32) -> u64 {
    address.wrapping_add_signed(((offset << (32 - width)) as i32 >> (32 - width)).into())
}
