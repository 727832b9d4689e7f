//! Control and status registers, and their bits.

#![allow(dead_code, reason = "some are for M-mode, and some for a kernel under firmware")]

/// In `mstatus` and `sstatus`: S-mode takes interrupts.
pub const SIE: u64 = 1 << 1;
/// In `sstatus`: the trap came from S-mode.
pub const SPP: u64 = 1 << 8;
/// In `sstatus`: S-mode may read user pages.
pub const SUM: u64 = 1 << 18;
/// In `mstatus`: the trap came from S-mode.
pub const MPP_SUPERVISOR: u64 = 1 << 11;

/// In a cause: it is an interrupt, and the other bits are its number.
pub const INTERRUPT: u64 = 1 << 63;
pub const SUPERVISOR_SOFTWARE: u64 = 1;
pub const MACHINE_SOFTWARE: u64 = 3;
pub const SUPERVISOR_TIMER: u64 = 5;
pub const MACHINE_TIMER: u64 = 7;
pub const COUNTER_OVERFLOW: u64 = 13;
pub const USER_ECALL: u64 = 8;
pub const SUPERVISOR_ECALL: u64 = 9;

/// Reads the register with this name.
#[macro_export]
macro_rules! read_csr {
    ($name:ident) => {{
        let value: u64;
        // SAFETY: reading these registers changes nothing.
        unsafe { core::arch::asm!(concat!("csrr {}, ", stringify!($name)), out(reg) value) };
        value
    }};
}
