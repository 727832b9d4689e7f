//! The smallest embedding on x86, as the guide shows it.

#![no_std]
#![no_main]

mod shared;

board::kernel! {
    main: || profile(shared::work),
    overflow: |trap: board::Trap| on_nmi(trap.rip, trap.cs, trap.rflags),
    tick: |_| {},
}

use perfmon_core::{Config, Controller, Error, Event, Flags, Format, OrTimer, Storage};
use perfmon_pmu_x86::{NmiTimer, X86, interrupted_with_flags};
static STORAGE: Storage<OrTimer<X86>, 1, 256> = Storage::new(); // 1 CPU, 256 pages
// SAFETY: this kernel maps the local APIC there, handles NMIs, and has no other use for the PMU.
static PROFILER: Controller<OrTimer<X86>, 1, 256> =
    Controller::new(OrTimer::new(unsafe { X86::new(|| 0xfee0_0000) }), &STORAGE);
// SAFETY: it maps the HPET there too, and its NMI handler has a stack of its own (an IST).
static TIMER: NmiTimer<1> = unsafe { NmiTimer::new(|| 0xfed0_0000, || 0xfee0_0000) };
fn on_nmi(rip: u64, cs: u64, rflags: u64) -> bool {
    let (context, ticked) = (interrupted_with_flags(rip, cs, rflags), TIMER.claim(0));
    if ticked {
        PROFILER.tick(0, context);
    }
    PROFILER.interrupt(0, context).is_ours() || ticked
}
fn profile(work: fn()) -> Result<(), Error> {
    PROFILER.create(256, &Config::with_event(Event::Cycles, 100_003, Flags::PC)?)?;
    if PROFILER.properties(0)?.source == perfmon_core::record::SourceKind::Timer {
        TIMER.start(0)?; // There is no PMU, as under QEMU.
    }
    PROFILER.start(0)?;
    work();
    PROFILER.stop(0);
    TIMER.stop();
    PROFILER.write_trace(Format::Text, board::console::send);
    Ok(())
}
