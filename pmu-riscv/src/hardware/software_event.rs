//! The overflow as one of SBI's supervisor software events, which S-mode cannot mask.

use core::arch::{asm, naked_asm};

use perfmon_core::Error;

const PMU_OVERFLOW: u32 = 0x1_0000;
const EXTENSION: usize = 0x53_5345;
const COMPLETE: usize = 6;
/// The registers that `entry` saves.
const SAVED_BYTES: usize = 18 * 8;
/// Room for those, for perfmon's own frames, and for a small handler.
const LEAST_STACK_BYTES: usize = 2048;

/// What `entry` finds at the top of its stack.
#[repr(C, align(16))]
struct Top {
    handler: extern "C" fn(usize, usize),
    tp: usize,
    gp: usize,
}

/// Has the firmware call `handler` for this hart's overflows, even while interrupts are masked.
///
/// The handler is given the interrupted `s0` and `ra`, and calls the profiler's `interrupt` with
/// [`interrupted`](crate::sbi::interrupted). It runs on `stack`, with the `tp` and `gp` that this
/// call has. Make the call once on each hart, before it starts.
///
/// # Errors
/// The firmware has no software events, as OpenSBI before 1.5, or `stack` has under 2 KiB. The
/// overflow then stays an ordinary interrupt.
///
/// # Safety
/// It is called in S-mode, under firmware with SBI 0.2 or later. The handler may land anywhere, so
/// it takes no lock, and all that it uses is mapped in every page table, as `stack` is. That has
/// room for it.
pub unsafe fn route_as_event(
    stack: &'static mut [u8],
    handler: extern "C" fn(usize, usize),
) -> Result<(), Error> {
    let refusal = |reason| Error::NoPmu { reason };
    if stack.len() < LEAST_STACK_BYTES {
        return Err(refusal("the stack for its software event has under 2 KiB"));
    }
    let end = stack.as_mut_ptr_range().end;
    let top = end.map_addr(|end| (end - size_of::<Top>()) & !(align_of::<Top>() - 1)).cast::<Top>();
    let (tp, gp);
    // SAFETY: the registers are only read, and `top` is an aligned place in memory that is ours.
    unsafe {
        asm!("mv {}, tp", "mv {}, gp", out(reg) tp, out(reg) gp, options(nomem, nostack));
        top.write(Top { handler, tp, gp });
    }
    let entry = entry as *const () as usize;
    if sbi_rt::sse_register(PMU_OVERFLOW, entry, top.expose_provenance()).is_err() {
        return Err(refusal("the firmware has no software event for it, or that is in use"));
    }
    if sbi_rt::sse_enable(PMU_OVERFLOW).is_err() {
        let _ = sbi_rt::sse_unregister(PMU_OVERFLOW);
        return Err(refusal("the firmware does not enable its software event"));
    }
    // OpenSBI 1.5 lacks this call, and has events unmasked without it.
    let _ = sbi_rt::sse_hart_unmask();
    Ok(())
}

/// The firmware comes here with every register as it was interrupted but `a6` and `a7`.
#[unsafe(naked)]
unsafe extern "C" fn entry() {
    naked_asm!(
        // One is the top of the stack, and the other the hart's number. OpenSBI 1.5 has them the
        // other way round from the specification.
        "bgeu a7, a6, 2f",
        "mv a7, a6",
        "2: mv a6, sp",
        "addi sp, a7, -{saved}",
        ".set .Loffset, 0",
        ".irp register, ra, gp, tp, s0, a0, a1, a2, a3, a4, a5, t0, t1, t2, t3, t4, t5, t6, a6",
        "sd \\register, .Loffset(sp)",
        ".set .Loffset, .Loffset + 8",
        ".endr",
        "mv a0, s0",
        "mv a1, ra",
        "ld t1, 0(a7)",
        "ld tp, 8(a7)",
        "ld gp, 16(a7)",
        "jalr t1",
        ".set .Loffset, 0",
        ".irp register, ra, gp, tp, s0, a0, a1, a2, a3, a4, a5, t0, t1, t2, t3, t4, t5, t6, sp",
        "ld \\register, .Loffset(sp)",
        ".set .Loffset, .Loffset + 8",
        ".endr",
        "li a6, {complete}",
        "li a7, {extension}",
        "ecall",
        saved = const SAVED_BYTES,
        complete = const COMPLETE,
        extension = const EXTENSION,
    )
}
