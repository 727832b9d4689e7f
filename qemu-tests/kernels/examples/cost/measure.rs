//! A loop of 100 million instructions, sampled every `rate` cycles, under `frames` callers.

use core::hint::black_box;

use board::{Source, Verdict, number, println};
use perfmon_core::record::Data;
use perfmon_core::{Config, Controller, Event, Flags, Storage};

static STORAGE: Storage<Source, 4, 256> = Storage::new();
pub static PROFILER: Controller<Source, 4, 256> = Controller::new(board::source(), &STORAGE);

#[inline(never)]
pub fn run(flags: Flags) -> Verdict {
    let frames = number("frames", 0);
    // A first short run tells how many frames there are already.
    let (_, _, base) = sample(flags, 0, 1_000_000)?;
    let (ticks, samples, depth) = sample(flags, frames.saturating_sub(base), 50_000_000)?;
    assert_eq!(depth, frames, "the stack has another depth than was asked for");
    println!("nanoseconds={} samples={samples}", ticks * 1_000_000_000 / board::ticks_per_second());
    Ok(())
}

/// The ticks that the loop took, its samples, and the depth of the last one's stack.
#[inline(always)]
fn sample(
    flags: Flags,
    calls: usize,
    rounds: u64,
) -> Result<(u64, u64, usize), perfmon_core::Error> {
    PROFILER
        .create(256, &Config::with_event(Event::Cycles, number("rate", 100_000) as u32, flags)?)?;
    PROFILER.start(0)?;
    board::enable_overflow_interrupt();
    let ticks = timed(black_box(calls), rounds);
    PROFILER.stop(0);
    let (mut samples, mut depth) = (0, 0);
    for record in PROFILER.trace().reader().flatten() {
        match record.data {
            Data::Sample(sample) => {
                (samples, depth) = (samples + 1, sample.stack.frames.len().max(depth))
            }
            Data::Loss(_) | Data::Throttle(_) => panic!("every period has to give a sample"),
            _ => {}
        }
    }
    Ok((ticks, samples, depth))
}

#[inline(never)]
fn timed(calls: usize, rounds: u64) -> u64 {
    if calls != 0 {
        return black_box(timed(calls - 1, rounds));
    }
    let start = board::now();
    board::spin::<0>(rounds);
    board::now() - start
}
