//! The core-local interruptor: an alarm and a software interrupt for each hart.

const SOFTWARE_INTERRUPTS: *mut u32 = 0x200_0000 as _;
const ALARMS: *mut u64 = 0x200_4000 as _;

pub(super) fn set_alarm(hart: usize, time: u64) {
    // SAFETY: the machine has an alarm there for each hart.
    unsafe { ALARMS.add(hart).write_volatile(time) }
}

pub(super) fn set_software_interrupt(hart: usize, pending: bool) {
    // SAFETY: the machine has a word there for each hart.
    unsafe { SOFTWARE_INTERRUPTS.add(hart).write_volatile(pending.into()) }
}
