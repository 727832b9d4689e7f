//! Sizes its buffers by the RAM and the CPUs that it finds, profiles, and takes the memory back.

#![no_std]
#![no_main]

mod shared;

use board::{Trap, Verdict, console, println};
use perfmon_core::{Config, Event, Flags, Format, Profiler};

static PROFILER: Profiler = Profiler::new();

board::kernel! {
    main: main,
    overflow: |_| {},
    tick: |trap: Trap| _ = PROFILER.tick(board::cpu(), trap.context()),
}

/// Asks QEMU's firmware configuration device.
fn firmware_number(key: u16) -> usize {
    // SAFETY: these are the device's ports, and it gives zeros past an item's end.
    unsafe {
        x86::io::outw(0x510, key);
        usize::from_le_bytes(core::array::from_fn(|_| x86::io::inb(0x511)))
    }
}

fn main() -> Verdict {
    let (ram_bytes, cpus) = (firmware_number(3), firmware_number(5));
    let start = board::image_range().end as usize + 1;
    // SAFETY: nothing uses the RAM after the kernel's image.
    let mut memory = unsafe { core::slice::from_raw_parts_mut(start as *mut u8, ram_bytes / 64) };

    for round in 1..=2 {
        PROFILER.lend(board::source(), cpus, memory)?;
        println!("pages={}", PROFILER.pages());
        PROFILER.create(&Config::with_event(Event::Cycles, 100_003, Flags::PC)?)?;
        board::on_cpus(cpus, profile)?;
        PROFILER.write_trace(Format::Text, console::send);
        memory = PROFILER.reclaim()?;

        // The timer goes on calling the profiler, which must not touch the memory any more.
        memory.fill(round);
        shared::work();
        assert!(core::hint::black_box(&*memory).iter().all(|byte| *byte == round));
    }
    Ok(())
}

fn profile(cpu: usize) -> Verdict {
    // On QEMU's one clock, a CPU loses ticks while another is busy. So they work in turns.
    static TURN: spin::mutex::SpinMutex<()> = spin::mutex::SpinMutex::new(());
    let _turn = TURN.lock();
    board::start_ticks(9_973);
    PROFILER.start(cpu)?;
    shared::work();
    PROFILER.stop(cpu);
    Ok(())
}
