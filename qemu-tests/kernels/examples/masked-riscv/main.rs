//! A RISC-V kernel that masks interrupts for a known share of its time.
//!
//! | Option | Meaning |
//! |---|---|
//! | `work=both`, `long`, `short`, `idle` | Which masked stretches it has |
//! | `sample=machine`, `supervisor` | The mode whose tick takes the samples, on a hart with no Sscofpmf |
//! | `cpus=N`, `rounds=N` | How many harts share how many rounds |
//! | `test=1` | Runs the self-test instead |

#![no_std]
#![no_main]

#[path = "../shared/planted.rs"]
mod planted;
#[cfg_attr(feature = "sbi", path = "sbi.rs")]
#[cfg_attr(not(feature = "sbi"), path = "machine.rs")]
mod sampling;
mod work;

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use board::{Trap, USER_OFFSET, Verdict, number, option, println};
use perfmon_core::{Config, Event, Flags, Format};
use sampling::{PERIOD, PROFILER, on_interrupt};
use work::with_interrupts_masked;

const KERNEL_TICKS_PER_SECOND: u64 = 2_500;
const ROUNDS_IN_A_TURN: usize = 50;

static SAMPLE_IN_SUPERVISOR: AtomicBool = AtomicBool::new(false);
static TURN: AtomicUsize = AtomicUsize::new(0);

board::kernel! {
    main: main,
    overflow: |trap| on_interrupt(trap.s0 as usize, trap.ra as usize),
    tick: on_tick,
    machine_tick: on_interrupt,
}

fn on_tick(trap: Trap) {
    if SAMPLE_IN_SUPERVISOR.load(Relaxed) {
        PROFILER.tick(board::cpu(), trap.context().stack(trap.call_stack()));
    } else {
        work::tick_work();
    }
}

fn main() -> Verdict {
    SAMPLE_IN_SUPERVISOR.store(option("sample") == Some("supervisor"), Relaxed);
    sampling::set_up()?;
    if number("test", 0) != 0 {
        self_test();
        return Ok(());
    }
    let work = option("work").unwrap_or("both");
    work::LONG.store(matches!(work, "both" | "long"), Relaxed);
    work::SHORT.store(matches!(work, "both" | "short"), Relaxed);

    // A cycle takes a nanosecond.
    let rate = PERIOD * (1_000_000_000 / board::ticks_per_second()) + 7;
    PROFILER.create(&Config::with_event(Event::Cycles, rate as u32, Flags::STACK)?)?;
    PROFILER.declare_kernel(0, board::build_id())?;
    let image = board::image_range();
    let image = image.start + USER_OFFSET..image.end + USER_OFFSET;
    PROFILER.declare_image(0, Some(board::user_space()), image, "user.elf", board::build_id())?;
    board::on_cpus(number("cpus", 1), profile_work)?;
    println!("in_handler={}", work::IN_HANDLER.load(Relaxed));
    PROFILER.write_trace(Format::Text, board::console::send);
    Ok(())
}

fn start_ticks() {
    if SAMPLE_IN_SUPERVISOR.load(Relaxed) {
        board::start_ticks(board::ticks_per_second() / PERIOD);
    } else {
        board::start_ticks(KERNEL_TICKS_PER_SECOND);
        sampling::start();
    }
}

/// Every hart is sampled throughout, but they work in turns and sleep in between. QEMU has one clock
/// for all, and shares it out so unevenly among busy harts that no share of time would be known.
fn profile_work(cpu: usize) -> Verdict {
    let work = if option("work") == Some("idle") { work::idle } else { work::busy };
    let turns = number("rounds", 300) / ROUNDS_IN_A_TURN;
    start_ticks();
    PROFILER.start(cpu)?;
    for turn in (cpu..turns).step_by(number("cpus", 1)) {
        wait_for_turn(turn);
        work(ROUNDS_IN_A_TURN);
        TURN.store(turn + 1, Relaxed);
    }
    wait_for_turn(turns);
    PROFILER.stop(cpu);
    Ok(())
}

#[inline(never)]
fn wait_for_turn(turn: usize) {
    while TURN.load(Relaxed) != turn {
        board::wait_for_interrupt();
    }
}

fn self_test() {
    start_ticks();
    let result = PROFILER.self_test_masking(0, |work| with_interrupts_masked(work));
    println!("self-test: {result:?}");
}
