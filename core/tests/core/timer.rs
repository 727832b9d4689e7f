//! The timer source, told its period.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use perfmon_core::record::Data;
use perfmon_core::{BufferMode, Context, Controller, Flags, Storage, Timer};

#[test]
fn a_late_tick_weighs_the_periods_that_passed() {
    static NOW: AtomicU64 = AtomicU64::new(0);
    static STORAGE: Storage<Timer, 1, 1> = Storage::new();
    let profiler = Controller::new(Timer::new(|| NOW.load(Relaxed), || 0).period(|| 100), &STORAGE);
    profiler.create(1, &crate::config(BufferMode::Linear, Flags::PC | Flags::OS)).unwrap();
    profiler.start(0).unwrap();

    // The timer fires at 30, 130 and so on. The ticks at 190 and 230 are a late and a punctual one.
    for (time, user) in [(30, false), (190, false), (230, false), (790, false), (830, false)]
        .into_iter()
        .chain([(1130, true), (1230, false)])
    {
        NOW.store(time, Relaxed);
        profiler.tick(0, Context::new(time).user(user));
    }
    profiler.stop(0);

    let trace = profiler.trace();
    let weights = trace.reader().flatten().filter_map(|record| match record.data {
        Data::Sample(sample) => Some(sample.weight),
        Data::Total(total) => Some(total.count),
        _ => None,
    });
    assert_eq!(weights.collect::<Vec<_>>(), [1, 1, 1, 5, 1, 1, 10]);
}
