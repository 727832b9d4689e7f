//! QEMU's `virt` machine.

#[doc(hidden)]
pub mod gic;
mod paging;

use core::arch::{asm, global_asm};

use aarch64_cpu::registers::{
    CNTFRQ_EL0, CNTV_CTL_EL0, CNTV_TVAL_EL0, CurrentEL, ELR_EL1, ESR_EL1, HCR_EL2, Readable,
    TPIDR_EL1, VBAR_EL1, VBAR_EL2, Writeable,
};
pub use paging::{
    HIGH_OFFSET, USER_OFFSET, enter_high_half, run_in_user_mode, system_call, system_caller,
    user_space,
};
use perfmon_core::Context;
use perfmon_core::unwind::{FramePointers, StackMemory};
use qemu_exit::QEMUExit;

use crate::image::{STACK_BYTES, STACKS};

global_asm!(
    include_str!("boot.s"),
    stacks = sym STACKS,
    stack_bytes = const STACK_BYTES,
    boot = sym boot,
    fault = sym fault,
    system_call = sym paging::serve_system_call,
);

/// The source of samples on this machine.
pub type Source = perfmon_pmu_arm::Arm;

pub const fn source() -> Source {
    // SAFETY: these kernels run at EL1 or EL2, and use the PMU through one driver at a time.
    unsafe { perfmon_pmu_arm::Arm::new() }
}

/// What the vector saved of the interrupted code.
#[derive(Clone, Copy)]
pub struct Trap {
    pub x29: u64,
    pub x30: u64,
}

impl Trap {
    #[inline(always)]
    pub fn context(self) -> Context {
        perfmon_pmu_arm::interrupted()
    }

    #[inline(always)]
    pub fn frames(self, memory: impl StackMemory) -> FramePointers<impl StackMemory> {
        perfmon_pmu_arm::frames(self.x29, self.x30, memory)
    }

    /// The same, as a handler finds them that is not given the registers.
    #[inline(always)]
    pub fn found_frames(self, memory: impl StackMemory) -> FramePointers<impl StackMemory> {
        perfmon_pmu_arm::interrupted_frames(memory)
    }
}

/// Names a kernel's `main`, and its handlers for counter overflows and timer ticks.
#[macro_export]
macro_rules! kernel {
    (main: $main:expr, overflow: $overflow:expr, tick: $tick:expr $(,)?) => {
        #[unsafe(no_mangle)]
        fn kernel_main() -> $crate::Verdict {
            $main()
        }

        #[unsafe(no_mangle)]
        extern "C" fn interrupt_gicv2(x29: u64, x30: u64) {
            $crate::gic::dispatch::<false>($crate::Trap { x29, x30 }, $overflow, $tick);
        }

        #[unsafe(no_mangle)]
        extern "C" fn interrupt_gicv3(x29: u64, x30: u64) {
            $crate::gic::dispatch::<true>($crate::Trap { x29, x30 }, $overflow, $tick);
        }
    };
}

unsafe extern "Rust" {
    safe fn kernel_main() -> crate::Verdict;
}

unsafe extern "C" {
    safe fn _start();
    safe static vectors_gicv2: u8;
    safe static vectors_gicv3: u8;
}

fn at_el2() -> bool {
    CurrentEL.read(CurrentEL::EL) == 2
}

extern "C" fn boot() -> ! {
    let vectors = if gic::is_v3() { &raw const vectors_gicv3 } else { &raw const vectors_gicv2 };
    if at_el2() {
        HCR_EL2.write(HCR_EL2::IMO::SET + HCR_EL2::RW::SET);
        VBAR_EL2.set(vectors as u64);
    } else {
        VBAR_EL1.set(vectors as u64);
    }
    gic::init();
    unmask_interrupts();
    if cpu() == 0 { crate::finish(kernel_main()) } else { crate::cpus::secondary_main() }
}

extern "C" fn fault() -> ! {
    panic!("exception {:#x} at {:#x}", ESR_EL1.get(), ELR_EL1.get())
}

#[inline(always)]
pub fn cpu() -> usize {
    TPIDR_EL1.get() as usize
}

#[inline(always)]
pub fn frame_pointer() -> usize {
    let frame;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, x29", out(reg) frame) };
    frame
}

pub fn mask_interrupts() {
    // SAFETY: it only delays interrupts.
    unsafe { asm!("msr daifset, #2", options(nostack)) }
}

pub fn unmask_interrupts() {
    // SAFETY: the vectors are in place before the first call.
    unsafe { asm!("msr daifclr, #2", options(nostack)) }
}

/// Lets QEMU run another CPU.
pub fn relax() {
    aarch64_cpu::asm::wfe();
}

pub fn wait_for_interrupt() {
    aarch64_cpu::asm::wfi();
}

pub fn now() -> u64 {
    aarch64_cpu::registers::CNTVCT_EL0.get()
}

pub fn ticks_per_second() -> u64 {
    CNTFRQ_EL0.get()
}

/// Routes the PMU's interrupt to this CPU.
pub fn enable_overflow_interrupt() {
    gic::enable(gic::PMU);
}

static TICK_PERIOD: core::sync::atomic::AtomicU64 = core::sync::atomic::AtomicU64::new(0);

pub fn start_ticks(per_second: u64) {
    TICK_PERIOD.store(ticks_per_second() / per_second, core::sync::atomic::Ordering::Relaxed);
    rearm_timer();
    CNTV_CTL_EL0.write(CNTV_CTL_EL0::ENABLE::SET);
    gic::enable(gic::TIMER);
}

fn rearm_timer() {
    CNTV_TVAL_EL0.set(TICK_PERIOD.load(core::sync::atomic::Ordering::Relaxed));
}

pub(crate) fn put_byte(byte: u8) {
    // SAFETY: this is the data register of the PL011, which QEMU never lets fill up.
    unsafe { (0x0900_0000 as *mut u8).write_volatile(byte) }
}

pub fn exit(passed: bool) -> ! {
    let qemu = qemu_exit::AArch64::new();
    if passed { qemu.exit_success() } else { qemu.exit_failure() }
}

pub(crate) fn command_line() -> &'static str {
    static LINE: spin::Once<([u8; 1024], usize)> = spin::Once::new();
    let (bytes, len) = LINE.call_once(|| {
        let mut bytes = [0; 1024];
        let mut request = [bytes.as_mut_ptr() as usize, bytes.len()];
        // SAFETY: semihosting's SYS_GET_CMDLINE writes to the buffer and its length alone.
        unsafe { asm!("hlt #0xf000", inout("x0") 0x15 => _, in("x1") &raw mut request) };
        (bytes, request[1])
    });
    core::str::from_utf8(&bytes[..*len]).expect("the command line is UTF-8")
}

fn psci(function: u64, target: u64, entry: u64) -> i64 {
    let result;
    // SAFETY: QEMU implements PSCI one level up, and these calls change no memory.
    unsafe {
        if at_el2() {
            asm!(
                ".inst 0xd4000003 // smc #0",
                inout("x0") function => result,
                in("x1") target,
                in("x2") entry,
                clobber_abi("C"),
            );
        } else {
            asm!(
                "hvc #0",
                inout("x0") function => result,
                in("x1") target,
                in("x2") entry,
                clobber_abi("C"),
            );
        }
    }
    result
}

pub(crate) fn power_on(cpu: usize) {
    const ALREADY_ON: i64 = -4;
    loop {
        match psci(0xc400_0003, cpu as u64, _start as *const () as u64) {
            0 => return,
            // It is still on its way down from an earlier run.
            ALREADY_ON => relax(),
            error => panic!("CPU {cpu} did not start: PSCI error {error}"),
        }
    }
}

pub(crate) fn power_off() -> ! {
    CNTV_CTL_EL0.set(0);
    panic!("this CPU did not stop: PSCI error {}", psci(0x8400_0002, 0, 0))
}

/// Runs exactly `2 * rounds` instructions, for `rounds` of 1 or more. `MARK` keeps the linker from
/// merging functions that do nothing else.
#[inline(always)]
pub fn spin<const MARK: u32>(rounds: u64) {
    // SAFETY: it changes one register and the flags.
    unsafe {
        asm!(
            "2: subs {0}, {0}, #1",
            "b.ne 2b // {1}",
            inout(reg) rounds => _,
            const MARK,
            options(nomem, nostack),
        )
    }
}

/// Like [`spin`], with `garbage` as the frame pointer.
#[inline(always)]
pub fn spin_with_frame_pointer(garbage: u64, rounds: u64) {
    // SAFETY: the frame pointer is restored before any Rust code runs.
    unsafe {
        asm!("mov {saved}, x29", "mov x29, {garbage}", "2: subs {n}, {n}, #1", "b.ne 2b", "mov x29, {saved}",
            saved = out(reg) _, garbage = in(reg) garbage, n = inout(reg) rounds => _, options(nomem, nostack));
    }
}

/// Like [`spin`], in a function that has no frame.
#[unsafe(naked)]
pub extern "C" fn leaf(rounds: u64) {
    core::arch::naked_asm!("2: subs x0, x0, #1", "b.ne 2b", "ret")
}

/// Makes every counter that counts `sw_incr` count one.
#[inline(always)]
pub fn software_increment() {
    // SAFETY: it changes only counts.
    unsafe { asm!("msr pmswinc_el0, {}", "isb", in(reg) 0x7fff_ffff_u64, options(nostack)) }
}
