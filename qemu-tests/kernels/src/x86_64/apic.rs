//! The local APIC: its timer, and the interrupts that start other CPUs.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::interrupts::TIMER;
use super::{now, relax};

pub(super) const BASE: usize = 0xfee0_0000;
/// QEMU and KVM both run the APIC's timer at 1 GHz.
const TIMER_RATE: u64 = 1_000_000_000;
const TRAMPOLINE: usize = 0x7_0000;

const ID: usize = 0x20;
const SPURIOUS: usize = 0xf0;
const COMMAND: usize = 0x300;
const DESTINATION: usize = 0x310;
const TIMER_ENTRY: usize = 0x320;
const TIMER_PERIOD: usize = 0x380;
const TIMER_COUNT: usize = 0x390;
const TIMER_DIVIDER: usize = 0x3e0;

static TSC_RATE: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn read(register: usize) -> u32 {
    // SAFETY: the boot code maps the APIC there.
    unsafe { ((BASE + register) as *const u32).read_volatile() }
}

#[inline(always)]
fn write(register: usize, value: u32) {
    // SAFETY: as for reading, and every vector that is programmed here has a handler.
    unsafe { ((BASE + register) as *mut u32).write_volatile(value) }
}

#[inline(always)]
pub fn cpu() -> usize {
    read(ID) as usize >> 24
}

pub(super) fn init() {
    write(SPURIOUS, 0x1ff);
    write(TIMER_DIVIDER, 0b1011); // By 1.
    if cpu() != 0 {
        return;
    }
    // SAFETY: this masks the legacy interrupt controllers, which the firmware has left on.
    unsafe { [0x21, 0xa1].into_iter().for_each(|port| x86::io::outb(port, 0xff)) };
    write(TIMER_PERIOD, u32::MAX);
    let (began, first) = (now(), read(TIMER_COUNT));
    while first - read(TIMER_COUNT) < 1_000_000 {
        super::spin::<101>(10_000);
    }
    TSC_RATE.store((now() - began) * TIMER_RATE / u64::from(first - read(TIMER_COUNT)), Relaxed);
}

pub fn ticks_per_second() -> u64 {
    TSC_RATE.load(Relaxed)
}

pub(super) fn start_ticks(per_second: u64) {
    write(TIMER_ENTRY, 1 << 17 | u32::from(TIMER)); // Periodic.
    write(TIMER_PERIOD, (TIMER_RATE / per_second) as u32);
}

pub(super) fn stop_ticks() {
    write(TIMER_PERIOD, 0);
}

pub(super) fn send(cpu: usize, command: u32) {
    write(DESTINATION, (cpu as u32) << 24);
    write(COMMAND, command | 1 << 14);
}

pub fn send_nmi_to_self() {
    send(cpu(), 0x400);
}

unsafe extern "C" {
    safe static trampoline: u8;
    safe static trampoline_end: u8;
}

pub(crate) fn power_on(cpu: usize) {
    let len = &raw const trampoline_end as usize - &raw const trampoline as usize;
    // SAFETY: nothing else uses this page of low memory.
    unsafe { core::ptr::copy(&raw const trampoline, TRAMPOLINE as *mut u8, len) };
    for command in [0x500, 0x600 | (TRAMPOLINE >> 12) as u32] {
        send(cpu, command);
        (0..100).for_each(|_| relax());
    }
}
