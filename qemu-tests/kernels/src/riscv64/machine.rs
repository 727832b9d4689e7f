//! The part that runs in M-mode. It starts the kernel in S-mode, and makes two timers of each
//! hart's one alarm: the kernel's tick, which it passes down, and a tick that it serves itself.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::csr::{
    INTERRUPT, MACHINE_SOFTWARE, MACHINE_TIMER, MPP_SUPERVISOR, SUPERVISOR_ECALL,
    SUPERVISOR_SOFTWARE,
};
use super::{Saved, clint, cpu, wait_for_interrupt};
use crate::{MAX_CPUS, read_csr};

pub(super) const STACK_BYTES: usize = 4096;

#[repr(align(16))]
pub(super) struct Stacks(
    #[expect(dead_code, reason = "reached by address")] [[u8; STACK_BYTES]; MAX_CPUS],
);
pub(super) static mut STACKS: Stacks = Stacks([[0; STACK_BYTES]; MAX_CPUS]);

unsafe extern "Rust" {
    safe fn kernel_machine_tick(s0: usize, ra: usize);
}

unsafe extern "C" {
    fn _start() -> !;
    fn machine_entry();
}

/// A timer that is off while its period is 0.
struct Periodic {
    period: AtomicU64,
    due: AtomicU64,
}

impl Periodic {
    const fn off() -> Self {
        Self { period: AtomicU64::new(0), due: AtomicU64::new(u64::MAX) }
    }

    fn set(&self, period: u64) {
        self.period.store(period, Relaxed);
        self.due.store(if period == 0 { u64::MAX } else { clint::now() + period }, Relaxed);
    }

    /// Whether it is due. If so, it moves on by whole periods, so that it does not drift.
    fn expire(&self, now: u64) -> bool {
        let Some(late) = now.checked_sub(self.due.load(Relaxed)) else { return false };
        let period = self.period.load(Relaxed);
        self.due.store(now - late % period + period, Relaxed);
        true
    }
}

struct Timers {
    kernel: Periodic,
    machine: Periodic,
}

static TIMERS: [Timers; MAX_CPUS] =
    [const { Timers { kernel: Periodic::off(), machine: Periodic::off() } }; MAX_CPUS];

/// What the kernel asks for with `ecall`.
const SET_KERNEL_PERIOD: u64 = 0;
const SET_MACHINE_PERIOD: u64 = 1;
const POWER_OFF: u64 = 2;

fn call(request: u64, argument: u64) {
    // SAFETY: M-mode restores every register.
    unsafe { asm!("ecall", in("a0") request, in("a1") argument, options(nostack)) }
}

/// Starts the kernel's tick on this hart, which comes in S-mode.
pub fn start_ticks(per_second: u64) {
    call(SET_KERNEL_PERIOD, clint::ticks_per_second() / per_second);
}

/// Starts the tick that comes in M-mode on this hart, every `period` ticks of the clock.
pub fn start_machine_ticks(period: u64) {
    call(SET_MACHINE_PERIOD, period);
}

pub(crate) fn power_on(cpu: usize) {
    clint::set_software_interrupt(cpu, true);
}

pub(crate) fn power_off() -> ! {
    call(POWER_OFF, 0);
    unreachable!("this hart did not stop")
}

pub(super) extern "C" fn boot(kernel_stack: usize) -> ! {
    /// Readable, writable and executable, up to the address in `pmpaddr0`.
    const OPEN_TO_ALL: u64 = 0xf;
    if cpu() != 0 {
        wait_for_power();
    }
    // SAFETY: the handler is in place, and the kernel starts on a stack of its own.
    unsafe {
        asm!("csrw mtvec, {}", in(reg) machine_entry);
        asm!("csrw pmpaddr0, {}", "csrw pmpcfg0, {}", in(reg) u64::MAX >> 10, in(reg) OPEN_TO_ALL);
        asm!("csrw medeleg, {}", in(reg) 0xffff & !(1_u64 << SUPERVISOR_ECALL));
        asm!("csrw mideleg, {}", in(reg) 1_u64 << SUPERVISOR_SOFTWARE);
        set_alarm();
        asm!("csrw mie, {}", in(reg) 1_u64 << MACHINE_TIMER | 1 << SUPERVISOR_SOFTWARE);
        asm!("csrw mstatus, {}", in(reg) MPP_SUPERVISOR);
        asm!("csrw mepc, {}", in(reg) super::supervisor::boot);
        asm!("mv sp, {}", "li s0, 0", "li ra, 0", "mret", in(reg) kernel_stack, options(noreturn))
    }
}

fn wait_for_power() {
    // SAFETY: M-mode runs masked, so the interrupt only ends the wait.
    unsafe { asm!("csrw mip, zero", "csrw mie, {}", in(reg) 1_u64 << MACHINE_SOFTWARE) };
    while read_csr!(mip) & 1 << MACHINE_SOFTWARE == 0 {
        wait_for_interrupt();
    }
    clint::set_software_interrupt(cpu(), false);
}

fn set_alarm() {
    let Timers { kernel, machine } = &TIMERS[cpu()];
    clint::set_alarm(cpu(), kernel.due.load(Relaxed).min(machine.due.load(Relaxed)));
}

pub(super) extern "C" fn trap(saved: &Saved) {
    const TIMER: u64 = INTERRUPT | MACHINE_TIMER;
    match read_csr!(mcause) {
        TIMER => serve_alarm(saved),
        SUPERVISOR_ECALL => serve_call(saved.a0, saved.a1),
        cause => panic!("exception {cause:#x} in M-mode at {:#x}", read_csr!(mepc)),
    }
    set_alarm();
}

fn serve_alarm(saved: &Saved) {
    let (timers, now) = (&TIMERS[cpu()], clint::now());
    if timers.machine.expire(now) {
        kernel_machine_tick(saved.s0 as usize, saved.ra as usize);
    }
    if timers.kernel.expire(now) {
        // SAFETY: it raises an interrupt that the kernel has a handler for.
        unsafe { asm!("csrs mip, {}", in(reg) 1_u64 << SUPERVISOR_SOFTWARE) }
    }
}

fn serve_call(request: u64, argument: u64) {
    let timers = &TIMERS[cpu()];
    match request {
        SET_KERNEL_PERIOD => timers.kernel.set(argument),
        SET_MACHINE_PERIOD => timers.machine.set(argument),
        _ => {
            timers.kernel.set(0);
            timers.machine.set(0);
            set_alarm();
            // SAFETY: nothing on this hart's stacks is needed again.
            unsafe { _start() }
        }
    }
    let next = read_csr!(mepc) + 4;
    // SAFETY: the kernel goes on after its `ecall`.
    unsafe { asm!("csrw mepc, {}", in(reg) next) }
}
