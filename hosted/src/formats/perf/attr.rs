//! `perf_event_attr`. The system's bindings hold unions, and exist only on Linux; files need
//! plain bytes on every host.

use perfmon_core::Flags;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The fifth published size, which every kernel since 4.1 takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attr {
    pub pmu: u32,
    pub size: u32,
    pub config: u64,
    /// With [`flag::FREQUENCY`], samples a second.
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup: u32,
    pub breakpoint_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub user_registers: u64,
    pub user_stack: u32,
    pub clock: i32,
    pub interrupt_registers: u64,
    pub aux_watermark: u32,
    pub max_stack: u16,
    pub reserved: u16,
}

pub mod pmu {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const PINNED: u64 = 1 << 2;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    pub const EXCLUDE_IDLE: u64 = 1 << 7;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    pub const PRECISE_SHIFT: u32 = 15;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_HOST: u64 = 1 << 19;
    pub const EXCLUDE_GUEST: u64 = 1 << 20;
    pub const EXCLUDE_KERNEL_FRAMES: u64 = 1 << 21;
    pub const EXCLUDE_USER_FRAMES: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCK: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const BUILD_ID: u64 = 1 << 34;
}

pub mod sample {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDRESS: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const USER_REGISTERS: u64 = 1 << 12;
    pub const USER_STACK: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

pub mod read {
    pub const TIME_ENABLED: u64 = 1 << 0;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

pub mod branch {
    pub const ANY: u64 = 1 << 3;
    pub const CALL_STACK: u64 = 1 << 11;
    pub const HARDWARE_INDEX: u64 = 1 << 17;
    pub const COUNTERS: u64 = 1 << 19;
}

/// AArch64's link register among [`Attr::user_registers`].
pub const LINK_REGISTER: u64 = 1 << 30;

impl Attr {
    pub fn new(pmu: u32, config: u64) -> Self {
        Self { pmu, size: size_of::<Self>() as u32, config, ..Self::default() }
    }

    /// An attribute of any published size.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (mut attr, len) = (Self::default(), bytes.len().min(size_of::<Self>()));
        attr.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
        attr
    }

    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn samples(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// Events between samples, or 0 if that is not fixed.
    pub fn rate(&self) -> u64 {
        if self.has(flag::FREQUENCY) { 0 } else { self.period }
    }

    /// What it collects, as a trace says it.
    pub fn trace_flags(&self) -> Flags {
        let sampled = |field| self.period != 0 && self.samples(field);
        let flags = [
            (Flags::OS, !self.has(flag::EXCLUDE_KERNEL)),
            (Flags::USER, !self.has(flag::EXCLUDE_USER)),
            (Flags::PC, sampled(sample::IP)),
            (Flags::TIMEBASE, sampled(sample::READ)),
            (Flags::LAST_BRANCH, sampled(sample::BRANCH_STACK)),
            (Flags::STACK, sampled(sample::CALLCHAIN)),
        ];
        flags.into_iter().filter_map(|(flag, set)| set.then_some(flag)).collect()
    }
}
