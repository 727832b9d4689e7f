//! Drivers from outside this crate: the least that one can be, and one that misbehaves.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use perfmon_core::driver::{Encoding, Pmu};
use perfmon_core::record::{Branch, Data, Properties};
use perfmon_core::unwind::{Frames, Unwind};
use perfmon_core::{
    BufferMode, Config, Context, Controller, Error, Event, EventConfig, Flags, Profiler, Storage,
};

/// One counter, which has moved on by a period whenever it is read. A `GREEDY` one asks for stacks
/// and branches that the configuration did not, and passes on too many.
struct Simple<const GREEDY: bool>(AtomicU64);

const PERIOD: u32 = 10;

impl<const GREEDY: bool> Pmu for Simple<GREEDY> {
    type Cpu = ();
    const IDLE: () = ();

    fn probe(&self) -> Result<(), Error> {
        Ok(())
    }

    fn properties(&self, (): &()) -> Properties {
        let mut properties = Properties::default();
        properties.branch_depth = 2;
        properties
    }

    fn encode(&self, (): &(), _: &EventConfig) -> Result<Encoding, Error> {
        Ok(Encoding::new(0, 1))
    }

    fn program(&self, (): &mut (), _: u32, _: u64) {}

    fn load(&self, (): &mut (), _: u32, distance: u64) -> u64 {
        self.0.store(distance.wrapping_neg(), Relaxed);
        distance.wrapping_neg()
    }

    fn resume(&self, (): &mut ()) {}

    fn pause(&self, (): &mut ()) {}

    fn release(&self, (): &mut (), _: u32) {}

    fn enter(&self, (): &mut ()) -> u64 {
        self.0.fetch_add(PERIOD.into(), Relaxed);
        1
    }

    fn read(&self, (): &(), _: u32) -> u64 {
        self.0.load(Relaxed)
    }

    fn now(&self) -> u64 {
        0
    }

    fn substitute(&self, (): &(), mut event: EventConfig) -> EventConfig {
        event.flags.set(Flags::STACK | Flags::LAST_BRANCH, GREEDY);
        event
    }

    fn branches(&self, (): &mut (), _: u32, each: impl FnMut(Branch)) {
        [Branch::new(u64::MAX, u64::MAX, 0, false); 50].into_iter().for_each(each);
    }
}

perfmon_core::impl_source!(Simple<false>);

fn config(mode: BufferMode) -> Config {
    let mut config = Config::with_event(Event::Cycles, PERIOD, Flags::PC).unwrap();
    config.set_buffer_mode(mode);
    config.set_max_sample_rate(None);
    config
}

#[test]
fn the_required_methods_are_enough_to_sample() {
    static PROFILER: Profiler = Profiler::new();
    PROFILER.lend(Simple::<false>(AtomicU64::new(0)), 1, vec![0; 1 << 17].leak()).unwrap();
    PROFILER.create(&config(BufferMode::Linear)).unwrap();
    PROFILER.start(0).unwrap();
    assert!((0..3).all(|pc| PROFILER.interrupt(0, Context::new(pc)).is_ours()));
    PROFILER.stop(0);
    let mut amounts = Vec::new();
    PROFILER.for_each_record(0, |record| match record.data {
        Data::Sample(sample) => amounts.push(sample.weight),
        Data::Total(total) => amounts.push(total.count),
        _ => {}
    });
    assert_eq!(amounts, [10, 10, 10, 30]);
}

struct Endless;

impl Unwind for Endless {
    fn walk(&self, frames: &mut Frames<'_>) {
        while frames.push(u64::MAX) {}
    }
}

#[test]
fn no_driver_can_change_the_bytes_that_a_reader_holds() {
    static STORAGE: Storage<Simple<true>, 1, 1> = Storage::new();
    let profiler = Controller::new(Simple(AtomicU64::new(0)), &STORAGE);
    profiler.create(1, &config(BufferMode::Flight)).unwrap();
    profiler.start(0).unwrap();
    for pc in 0..crate::rounds(300, 45) {
        profiler.interrupt(0, Context::new(pc));
        let trace = profiler.trace();
        let held = trace.buffer(0).unwrap().record_bytes();
        let before = held.concat();
        profiler.interrupt(0, Context::new(pc).stack(Endless));
        assert_eq!(std::hint::black_box(held).concat(), before);
    }
    assert!(profiler.trace().reader().all(|record| record.is_ok()));
}
