//! A kernel and a program whose time goes to very small functions, in a call graph that
//! `tests/guests/callers.rs` knows.
//!
//! QEMU's `-append` line takes `language=rust|c` and `samples=N`.

#![no_std]
#![no_main]

mod work;

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use board::{Trap, USER_OFFSET, Verdict, number, option};
use perfmon_core::{Config, Event, Flags, Format, Profiler};

static PROFILER: Profiler = Profiler::new();
static SAMPLES: AtomicUsize = AtomicUsize::new(0);

board::kernel! { main: main, overflow: on_overflow, tick: on_tick }

fn on_overflow(trap: Trap) {
    if PROFILER.interrupt(0, trap.context().stack(trap.call_stack())).is_ours() {
        SAMPLES.fetch_add(1, Relaxed);
    }
}

fn on_tick(trap: Trap) {
    PROFILER.tick(0, trap.context().stack(trap.call_stack()));
    SAMPLES.fetch_add(1, Relaxed);
}

fn main() -> Verdict {
    work::IN_C.store(option("language") == Some("c"), Relaxed);
    work::SERVICE.store(work::service as *const () as u64, Relaxed);
    #[cfg(not(target_arch = "riscv64"))]
    let source = board::source();
    #[cfg(target_arch = "riscv64")]
    let source = perfmon_core::Timer::new(board::now, board::ticks_per_second);
    PROFILER.lend(source, 1, board::spare_memory())?;
    let mut config = match cfg!(target_arch = "aarch64") {
        true => Config::with_event(Event::Cycles, 40_009, Flags::STACK)?,
        false => Config::with_event(Event::Timer, 1, Flags::STACK)?,
    };
    config.set_max_sample_rate(None);
    PROFILER.create(&config)?;
    PROFILER.declare_kernel(0, board::build_id())?;
    let image = board::image_range();
    // On x86 the program calls `memcpy` through a table, which holds the kernel's address of it.
    for offset in [USER_OFFSET].into_iter().chain(cfg!(target_arch = "x86_64").then_some(0)) {
        let range = image.start + offset..image.end + offset;
        PROFILER.declare_image(
            0,
            Some(board::user_space()),
            range,
            "user.elf",
            board::build_id(),
        )?;
    }

    #[cfg(not(target_arch = "riscv64"))]
    board::enable_unmaskable_sampling();
    #[cfg(target_arch = "riscv64")]
    board::start_ticks(99_001);
    let samples = number("samples", 4000);
    PROFILER.start(0)?;
    while SAMPLES.load(Relaxed) < samples {
        work::kernel_thread();
        board::run_in_user_mode(work::user_main);
    }
    PROFILER.stop(0);
    PROFILER.write_trace(Format::Text, board::console::send);
    Ok(())
}
