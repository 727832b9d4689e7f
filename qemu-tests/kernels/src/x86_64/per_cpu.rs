//! What each CPU has to itself: a task state with the NMI's stack, and GS, which `syscall` needs.

use core::mem::offset_of;

use x86::bits64::rflags::RFlags;
use x86::bits64::task::TaskStateSegment;
use x86::msr::{IA32_EFER, IA32_FMASK, IA32_GS_BASE, IA32_LSTAR, IA32_STAR, rdmsr, wrmsr};
use x86::segmentation::SegmentSelector;

use super::cpu;
use crate::MAX_CPUS;
use crate::image::{STACK_BYTES, STACKS};

/// The NMI's stack is the far end of its CPU's, so that one range holds every frame.
const NMI_STACK_BYTES: usize = 16 << 10;
const FIRST_TASK_DESCRIPTOR: usize = 6;

#[repr(C)]
struct PerCpu {
    task_state: TaskStateSegment,
    user_stack: u64,
}

/// Offsets from the kernel's GS.
pub(super) const KERNEL_STACK: usize = offset_of!(PerCpu, task_state.rsp);
pub(super) const USER_STACK: usize = offset_of!(PerCpu, user_stack);

static mut CPUS: [PerCpu; MAX_CPUS] =
    [const { PerCpu { task_state: TaskStateSegment::new(), user_stack: 0 } }; MAX_CPUS];

unsafe extern "C" {
    static mut gdt: [u64; FIRST_TASK_DESCRIPTOR + 2 * MAX_CPUS];
    fn syscall_entry();
}

/// What the CPU pushed when it last came from ring 3 through a gate: RIP, CS, RFLAGS, RSP and SS.
pub(super) fn user_interrupt_frame() -> [u64; 5] {
    // SAFETY: the task state is this CPU's own, and after `enter_user` it points into a stack.
    unsafe {
        let [top, ..] = CPUS[cpu() % MAX_CPUS].task_state.rsp;
        ((top & !15) as *const [u64; 5]).sub(1).read_volatile()
    }
}

pub(super) fn init() {
    let nmi_stack_top = &raw const STACKS as usize + cpu() * STACK_BYTES + NMI_STACK_BYTES;
    let descriptor = FIRST_TASK_DESCRIPTOR + 2 * cpu();
    // SAFETY: each CPU writes its own state and descriptor, once. The state lies in the first 4 GiB
    // as the descriptor says, and the selectors are those of the boot code's table.
    unsafe {
        let own = &raw mut CPUS[cpu()];
        (*own).task_state.set_ist(0, nmi_stack_top as u64);
        let base = own as u64;
        gdt[descriptor] = 103 | (base & 0xff_ffff) << 16 | 0x89 << 40 | base >> 24 << 56;
        x86::task::load_tr(SegmentSelector::from_raw(8 * descriptor as u16));

        wrmsr(IA32_GS_BASE, base);
        wrmsr(IA32_STAR, 0x13 << 48 | 0x08 << 32);
        wrmsr(IA32_LSTAR, syscall_entry as *const () as u64);
        wrmsr(IA32_FMASK, RFlags::FLAGS_IF.bits());
        wrmsr(IA32_EFER, rdmsr(IA32_EFER) | 1); // Allows `syscall`.
    }
}
