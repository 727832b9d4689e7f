//! The `decode` benchmark. It is a program of its own so that it can be built optimised.

use std::hint::black_box;
use std::time::Instant;

use perfmon_core::record::Data;
use perfmon_core::stream::{Decoder, Packet};
use perfmon_core::{Config, Context, Controller, Event, Flags, Format, Storage, Timer};

const PAGES: usize = 8192;
const SAMPLES: u64 = 1_000_000;

static STORAGE: Storage<Timer, 1, PAGES> = Storage::new();
static PROFILER: Controller<Timer, 1, PAGES> = Controller::new(Timer::new(|| 0, || 0), &STORAGE);

/// Prints the best of five runs.
fn measure(name: &str, mut run: impl FnMut()) {
    let seconds = |_| {
        let began = Instant::now();
        run();
        began.elapsed().as_secs_f64()
    };
    println!(
        "{name}\t{:.1}\tmillion samples/s",
        SAMPLES as f64 / 1e6 / (0..5).map(seconds).fold(f64::MAX, f64::min)
    );
}

fn pc_of(data: &Data<'_>) -> u64 {
    if let Data::Sample(sample) = data { sample.pc.unwrap_or(0) } else { 0 }
}

fn main() -> anyhow::Result<()> {
    let mut config = Config::with_event(Event::Timer, 1, Flags::PC)?;
    config.set_max_sample_rate(None);
    PROFILER.create(PAGES, &config)?;
    PROFILER.start(0)?;
    let pcs = || {
        (0..SAMPLES).map(|index| 0x4008_0000 + (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48))
    };
    pcs().for_each(|pc| _ = PROFILER.tick(0, Context::new(pc)));
    PROFILER.stop(0);
    let (trace, expected) = (PROFILER.trace(), pcs().sum::<u64>());
    let buffer = trace.buffer(0).expect("CPU 0 was started");

    measure("decode", || {
        assert_eq!(
            black_box(buffer).records().flatten().map(|record| pc_of(&record.data)).sum::<u64>(),
            expected
        )
    });
    let mut copy = buffer.record_bytes()[0].to_vec();
    measure("decode-copy", || black_box(&mut copy).copy_from_slice(buffer.record_bytes()[0]));

    let (mut stream, mut decoder) = (Vec::new(), Box::<Decoder>::default());
    PROFILER.write_trace(Format::Binary, |frame| stream.extend(frame));
    measure("decode-stream", || {
        let (mut rest, mut sum) = (&stream[..], 0);
        while let Ok(frame) = Packet::parse(rest) {
            let _ = decoder.decode(&frame, |record| {
                sum += pc_of(&record.data);
                Ok::<(), ()>(())
            });
            rest = &rest[frame.bytes().len()..];
        }
        assert_eq!(sum, expected);
    });
    measure("decode-stream-copy", || black_box(&mut copy[..stream.len()]).copy_from_slice(&stream));
    Ok(())
}
