//! Linux's perf formats. A live ring, a perf.data file and a gator capture share this one parser.

pub mod attr;
mod convert;
pub mod fields;
pub mod file;
pub mod maps;
pub mod names;
mod sample;
pub mod tracepoint;
pub mod user_stack;

pub use attr::Attr;
pub use convert::Converter;
#[cfg(all(feature = "linux", target_os = "linux"))]
pub use convert::inode_of;

/// Record types.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
}

/// Bits of a record's `misc`. The same bit means different things in different records.
pub mod misc {
    pub const MODE: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
}

/// In a call chain, these say whose addresses follow.
pub mod context {
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    /// The next word is the cookie of a later record, which has the user's part.
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
    pub const LOWEST: u64 = -4095_i64 as u64;
}

/// How perf names the kernel's own mapping. The symbol at its start follows.
pub const LINUX_KERNEL: &[u8] = b"[kernel.kallsyms]";
/// As many as a trace has ids of its own for.
pub const MAX_EVENTS: usize = 2048;
pub const NANOSECONDS: u64 = 1_000_000_000;

/// What every record starts with.
#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    pub misc: u16,
    /// With the header.
    pub size: u16,
}

impl Header {
    pub const SIZE: usize = size_of::<Self>();

    pub fn of(record: &[u8]) -> Option<Self> {
        zerocopy::FromBytes::read_from_prefix(record).ok().map(|(header, _)| header)
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "perf's structures are read in place");
