//! Real threads, for Miri's race detector.

use std::thread;

use perfmon_core::{BufferMode, Context, DrainStatus, Flags, Format};

use crate::controller::Depth;
use crate::{Profiler, Sequence, config, decode, profiler, rounds};

const TICKS: u64 = rounds(50_000, 30);

fn collect(profiler: &Profiler, cpu: usize) {
    profiler.start(cpu).unwrap();
    tick(profiler, cpu);
    profiler.stop(cpu);
}

/// With deep stacks, a page wraps after a dozen samples.
fn tick(profiler: &Profiler, cpu: usize) {
    (0..TICKS).for_each(|pc| _ = profiler.tick(cpu, Context::new(pc).stack(Depth(32))));
}

#[test]
fn two_cpus_stream_to_a_drain_on_a_third() {
    let (profiler, mut stream) = (profiler!(), Vec::new());
    profiler.create(1, &config(BufferMode::Stream, Flags::STACK)).unwrap();
    let mut drain = profiler.drain(Format::Binary).unwrap();
    let cpus = [0, 1].map(|cpu| thread::spawn(move || collect(profiler, cpu)));
    let mut sink = |bytes: &[u8]| {
        stream.extend(bytes);
        bytes.len()
    };
    while drain.poll(&mut sink) != DrainStatus::Done {
        if cpus.iter().all(thread::JoinHandle::is_finished) {
            drain.close();
        }
    }
    cpus.into_iter().for_each(|cpu| cpu.join().unwrap());
    let mut sequences = [Sequence::default(), Sequence::default()];
    decode(&stream, |record| sequences[record.cpu.unwrap() as usize].add(&record.data));
    assert!(
        sequences.iter().all(|cpu| (cpu.next, cpu.total) == (TICKS, Some(TICKS))),
        "{sequences:?}"
    );
}

#[test]
fn a_flight_recorder_is_read_while_it_runs() {
    let profiler = profiler!();
    profiler.create(1, &config(BufferMode::Flight, Flags::STACK)).unwrap();
    profiler.start(0).unwrap();
    let cpu = thread::spawn(|| tick(profiler, 0));
    let read = || {
        let mut sequence = Sequence::default();
        profiler.trace().reader().for_each(|record| sequence.add(&record.unwrap().data));
        sequence.next
    };
    while !cpu.is_finished() {
        read();
    }
    cpu.join().unwrap();
    assert_eq!(read(), TICKS);
}
