//! The core-local interruptor: one clock, and an alarm and a software interrupt for each hart.

const SOFTWARE_INTERRUPTS: *mut u32 = 0x200_0000 as _;
const ALARMS: *mut u64 = 0x200_4000 as _;
const TIME: *const u64 = 0x200_bff8 as _;

pub fn now() -> u64 {
    // SAFETY: the machine has its clock there, and the kernel maps it at the same address.
    unsafe { TIME.read_volatile() }
}

pub const fn ticks_per_second() -> u64 {
    10_000_000
}

pub(super) fn set_alarm(hart: usize, time: u64) {
    // SAFETY: the machine has an alarm there for each hart.
    unsafe { ALARMS.add(hart).write_volatile(time) }
}

pub(super) fn set_software_interrupt(hart: usize, pending: bool) {
    // SAFETY: the machine has a word there for each hart.
    unsafe { SOFTWARE_INTERRUPTS.add(hart).write_volatile(pending.into()) }
}
