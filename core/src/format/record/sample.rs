//! Samples, with their stacks and branches.

use core::fmt;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::kinds::{CutCause, Privilege};
use crate::format::event::EventId;

/// What was running when an event had occurred `weight` more times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The event that was sampled.
    pub event: EventId,
    /// How many events the sample stands for: the rate, or a multiple of it if the interrupt was
    /// late or throttled. It is 1 if the trace does not give the rate.
    pub weight: u64,
    /// The interrupted program counter, if the event has [`Flags::PC`](crate::Flags::PC).
    pub pc: Option<u64>,
    /// The privilege level of the interrupted code.
    pub privilege: Privilege,
    /// Whether that code had interrupts masked. It is `false` if the source does not say.
    pub masked: bool,
    /// Whether the CPU was waiting for an interrupt. It is `false` if the source does not say.
    pub halted: bool,
    /// The address space: a kernel's own number, such as its page table root, or a process id.
    pub space: u64,
    /// The running task, if the kernel reports task switches.
    pub task: Option<u64>,
    /// How many names had ended by then. It picks the [task's name](super::TaskName::first_epoch)
    /// and the images that held, even with no clock.
    pub epoch: u64,
    /// The callers of the interrupted code.
    pub stack: Stack<'a>,
    /// The last branches, newest first.
    pub branches: &'a [Branch],
    /// A Linux tracepoint's fields, as its format describes them, or a counted run of instructions.
    pub payload: &'a [u8],
}

/// The callers of a sampled function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stack<'a> {
    /// Return addresses, innermost first.
    pub frames: &'a [Address],
    /// How many of the first frames are the kernel's. The first one after them is where a user
    /// program entered the kernel, or the caller of the sampled user code.
    pub kernel_frames: usize,
    /// The link register. It is the missing caller if the sampled function has no frame, and
    /// stale otherwise; telling which takes the program's symbols.
    pub link: Option<u64>,
    /// The walk ended before the outermost frame.
    pub cut_short: bool,
    /// Why it did.
    pub cause: CutCause,
    /// The words from the stack pointer up. Where there is no link register, one of them is the
    /// missing caller if the sampled function has no frame; telling which takes its unwind table.
    pub top: &'a [Address],
    /// Like [`link`](Self::link), for the user code that entered the kernel.
    pub user_link: Option<u64>,
    /// Like [`top`](Self::top), for that code.
    pub user_top: &'a [Address],
    /// The frames come from unwind tables, so no caller is missing among them.
    pub is_unwound: bool,
}

impl Stack<'_> {
    /// The most words that a trace keeps in [`top`](Self::top) and [`user_top`](Self::user_top).
    pub const MAX_TOP: usize = 4;
    /// A frame that is no address: the outermost one of an interrupt handler's stacks.
    pub const INTERRUPT: u64 = u64::MAX;
    /// A frame that is no address: the next one outwards is of a function that left by a tail call.
    pub const TAIL_CALL: u64 = u64::MAX - 1;
}

/// An address as buffers store it: little-endian, at any alignment.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[repr(transparent)]
pub struct Address(U64);

impl Address {
    /// Stores `address`.
    pub const fn new(address: u64) -> Self {
        Self(U64::new(address))
    }

    /// The address.
    // A kernel's target may forbid unaligned reads, which makes this too long to repeat.
    #[cfg_attr(target_os = "none", inline(never))]
    pub const fn get(self) -> u64 {
        self.0.get()
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.get())
    }
}

/// A taken branch, in Fuchsia's 24 bytes.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[repr(C)]
pub struct Branch {
    from: Address,
    to: Address,
    info: U64,
}

impl Branch {
    const MISPREDICTED: u64 = 1 << 16;
    /// Where Fuchsia's kernel leaves the flag, against what its header says.
    const MISPREDICTED_BY_FUCHSIA: u64 = 1 << 63;

    /// Makes a branch. `cycles` have passed since the branch before it; 0 means unknown.
    pub const fn new(from: u64, to: u64, cycles: u16, mispredicted: bool) -> Self {
        let info = cycles as u64 | if mispredicted { Self::MISPREDICTED } else { 0 };
        Self { from: Address::new(from), to: Address::new(to), info: U64::new(info) }
    }

    /// The address of the branch instruction.
    pub const fn from(&self) -> u64 {
        self.from.get()
    }

    /// The address that it went to.
    pub const fn to(&self) -> u64 {
        self.to.get()
    }

    /// Cycles since the branch before it, saturated, or 0 if unknown.
    pub const fn cycles(&self) -> u16 {
        self.info.get() as u16
    }

    /// Whether the CPU predicted it wrongly.
    pub const fn mispredicted(&self) -> bool {
        self.info.get() & (Self::MISPREDICTED | Self::MISPREDICTED_BY_FUCHSIA) != 0
    }

    /// The stored word that holds the cycles and the flag.
    pub const fn info(&self) -> u64 {
        self.info.get()
    }
}
