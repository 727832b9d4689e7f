//! A loop of 100 million instructions, sampled every `rate` cycles, under `frames` callers.

use core::hint::black_box;

use board::{Verdict, number, println};
use perfmon_core::record::Data;
use perfmon_core::{Config, Error, Event, Flags};

use crate::handle::{PROFILER, create, for_each_record};

#[derive(Default)]
struct Run {
    ticks: u64,
    samples: u64,
    /// Of the deepest sample's stack.
    depth: usize,
    /// The most stack that an interrupt used, with its trap frame.
    stack_bytes: usize,
}

#[inline(never)]
pub fn run(flags: Flags) -> Verdict {
    let frames = number("frames", 0);
    // A first short run tells how many frames there are already.
    let base = sample(flags, 0, 1_000_000)?.depth;
    let Run { ticks, samples, depth, stack_bytes } =
        sample(flags, frames.saturating_sub(base), 50_000_000)?;
    assert!(frames == 0 || depth == frames, "the stack has {depth} frames");
    let nanoseconds = ticks * 1_000_000_000 / board::ticks_per_second();
    println!("nanoseconds={nanoseconds} samples={samples} stack_bytes={stack_bytes}");
    Ok(())
}

#[inline(always)]
fn sample(flags: Flags, calls: usize, rounds: u64) -> Result<Run, Error> {
    create(&Config::with_event(Event::Cycles, number("rate", 100_000) as u32, flags)?)?;
    PROFILER.start(0)?;
    board::enable_overflow_interrupt();
    let mut run = Run::default();
    timed(black_box(calls), rounds, &mut run);
    PROFILER.stop(0);
    for_each_record(|record| match record.data {
        Data::Sample(sample) => {
            (run.samples, run.depth) = (run.samples + 1, sample.stack.frames.len().max(run.depth))
        }
        Data::Loss(_) | Data::Throttle(_) => panic!("every period has to give a sample"),
        _ => {}
    });
    Ok(run)
}

#[inline(never)]
fn timed(calls: usize, rounds: u64, run: &mut Run) {
    if calls != 0 {
        timed(calls - 1, rounds, run);
        return black_box(());
    }
    let paint = board::StackPaint::apply();
    let start = board::now();
    board::spin::<0>(rounds);
    run.ticks = board::now() - start;
    run.stack_bytes = paint.bytes_used();
}
