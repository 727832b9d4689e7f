//! What SBI firmware does for the kernel in place of M-mode code of its own. One hart runs.

use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use perfmon_pmu_riscv::sbi::interrupted;
use perfmon_pmu_riscv::{Riscv, sbi};

use super::csr::SUPERVISOR_TIMER;
use super::{kernel_overflow, now, supervisor, ticks_per_second};
use crate::image::{STACK_BYTES, STACKS};

global_asm!(
    include_str!("supervisor.s"),
    include_str!("firmware.s"),
    stacks = sym STACKS,
    stack_shift = const STACK_BYTES.ilog2(),
    supervisor_boot = sym supervisor::boot,
    supervisor_trap = sym supervisor::trap,
    spp = const super::csr::SPP,
);

/// The source of samples on this machine.
pub type Source = Riscv<sbi::Sbi>;

pub const fn source() -> Source {
    // SAFETY: these kernels run in S-mode under OpenSBI, and use one driver at a time.
    unsafe { Riscv::sbi(now, ticks_per_second) }
}

/// Takes the overflow as a software event, where the firmware has those.
pub fn enable_unmaskable_sampling() {
    static mut STACK: [u8; 8192] = [0; 8192];
    static ROUTED: spin::Once = spin::Once::new();
    extern "C" fn on_event(s0: usize, ra: usize) {
        kernel_overflow(s0, ra);
    }
    ROUTED.call_once(|| {
        // SAFETY: this runs once, so the stack is the handler's alone. It takes no lock, and all of
        // the kernel is always mapped.
        let stack = unsafe { core::slice::from_raw_parts_mut((&raw mut STACK).cast(), 8192) };
        // SAFETY: as above.
        if let Err(error) = unsafe { sbi::route_as_event(stack, on_event) } {
            crate::println!("the overflow stays an ordinary interrupt: {error}");
        }
    });
}

static PERIOD: AtomicU64 = AtomicU64::new(0);
static DUE: AtomicU64 = AtomicU64::new(0);

/// The interrupt that the kernel's tick comes as.
pub(super) const TICK: u64 = SUPERVISOR_TIMER;

pub fn start_ticks(per_second: u64) {
    PERIOD.store(ticks_per_second() / per_second, Relaxed);
    DUE.store(now(), Relaxed);
    end_tick();
    // SAFETY: the kernel has a handler for it.
    unsafe { asm!("csrs sie, {}", in(reg) 1_u64 << TICK) };
}

/// Moves the alarm on by whole periods, so that it does not drift.
pub(super) fn end_tick() {
    let (period, now) = (PERIOD.load(Relaxed), now());
    DUE.store(now - (now - DUE.load(Relaxed)) % period + period, Relaxed);
    sbi_rt::set_timer(DUE.load(Relaxed));
}

pub(crate) fn power_on(cpu: usize) {
    panic!("hart {cpu} cannot start: under firmware this kernel has one")
}

pub(crate) fn power_off() -> ! {
    unreachable!("no other hart has started")
}
