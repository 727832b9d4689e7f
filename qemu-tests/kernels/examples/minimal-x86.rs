//! The smallest embedding on x86, as the guide shows it.

#![no_std]
#![no_main]

mod shared;

board::kernel! {
    main: || { board::start_ticks(10_000); profile(shared::work) },
    overflow: |trap: board::Trap| on_nmi(trap.rip, trap.cs),
    tick: |trap: board::Trap| on_tick(trap.rip, trap.cs),
}

use perfmon_core::{Config, Controller, Error, Event, Flags, Format, OrTimer, Storage};
use perfmon_pmu_x86::{X86, interrupted};
static STORAGE: Storage<OrTimer<X86>, 1, 256> = Storage::new(); // 1 CPU, 256 pages
// SAFETY: this kernel maps the local APIC there, handles NMIs, and has no other use for the PMU.
static PROFILER: Controller<OrTimer<X86>, 1, 256> =
    Controller::new(OrTimer::new(unsafe { X86::new(|| 0xfee0_0000) }), &STORAGE);
fn on_nmi(rip: u64, cs: u64) -> bool {
    PROFILER.interrupt(0, interrupted(rip, cs)).is_ours()
}
fn on_tick(rip: u64, cs: u64) {
    PROFILER.tick(0, interrupted(rip, cs)); // Samples where there is no PMU.
}
fn profile(work: fn()) -> Result<(), Error> {
    PROFILER.create(256, &Config::with_event(Event::Cycles, 100_003, Flags::PC)?)?;
    PROFILER.start(0)?;
    work();
    PROFILER.stop(0);
    PROFILER.write_trace(Format::Text, board::console::send);
    Ok(())
}
