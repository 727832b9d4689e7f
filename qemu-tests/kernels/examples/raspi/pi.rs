//! The first core of QEMU's `raspi3b` and `raspi4b`, at EL1. It leaves the MMU off, which a real
//! board's atomic instructions would not allow.

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};

use aarch64_cpu::registers::{
    CNTFRQ_EL0, CNTV_CTL_EL0, CNTV_CVAL_EL0, CNTVCT_EL0, ELR_EL1, ESR_EL1, MIDR_EL1, Readable,
    Writeable,
};
use qemu_exit::QEMUExit;

global_asm!(
    include_str!("boot.s"),
    boot = sym boot,
    fault = sym fault,
    irq = sym crate::pi4::on_irq,
    fiq = sym crate::pi3::on_fiq,
);

extern "C" fn boot() -> ! {
    // SAFETY: the vectors are in place.
    unsafe { asm!("msr daifclr, #3") };
    if let Err(error) = crate::main() {
        panic!("{error}");
    }
    send(b"verdict: pass\n");
    qemu_exit::AArch64::new().exit_success()
}

extern "C" fn fault() -> ! {
    panic!("exception {:#x} at {:#x}", ESR_EL1.get(), ELR_EL1.get())
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    struct Console;
    impl Write for Console {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            send(text.as_bytes());
            Ok(())
        }
    }
    let _ = writeln!(Console, "verdict: {info}");
    qemu_exit::AArch64::new().exit_failure()
}

pub fn is_pi_4() -> bool {
    const CORTEX_A72: u64 = 0xd08;
    MIDR_EL1.read(MIDR_EL1::PartNum) == CORTEX_A72
}

pub fn read(register: usize) -> u32 {
    // SAFETY: every caller passes a register of this board.
    unsafe { (register as *const u32).read_volatile() }
}

pub fn write(register: usize, value: u32) {
    // SAFETY: every caller passes a register of this board.
    unsafe { (register as *mut u32).write_volatile(value) }
}

pub fn send(bytes: &[u8]) {
    let pl011 = if is_pi_4() { 0xfe20_1000 } else { 0x3f20_1000 };
    bytes.iter().for_each(|byte| write(pl011, (*byte).into()));
}

/// It is called once.
pub fn spare_memory() -> &'static mut [u8] {
    // SAFETY: this is RAM above the kernel, which nothing else uses.
    unsafe { core::slice::from_raw_parts_mut(0x100_0000 as *mut u8, 1 << 20) }
}

pub fn now() -> u64 {
    CNTVCT_EL0.get()
}

pub fn clock_hz() -> u64 {
    CNTFRQ_EL0.get()
}

pub fn tick_period() -> u64 {
    clock_hz() / 10_000
}

/// Arms the virtual timer for the next multiple of its period, so that it does not drift.
pub fn set_alarm() {
    CNTV_CVAL_EL0.set((now() + 1).next_multiple_of(tick_period()));
    CNTV_CTL_EL0.write(CNTV_CTL_EL0::ENABLE::SET);
}

/// Runs exactly `2 * rounds` instructions. `MARK` keeps the linker from merging its callers.
#[inline(always)]
pub fn spin<const MARK: u32>(rounds: u64) {
    // SAFETY: it changes one register and the flags.
    unsafe { asm!("2: subs {0}, {0}, #1", "b.ne 2b // {1}", inout(reg) rounds => _, const MARK) }
}
