//! Prints the stack that each call of a `Profiler` takes at its worst, as `call=bytes`.
//!
//! An interrupt would add its own frames, so samples are taken by calling the handler's functions.

#![no_std]
#![no_main]

use core::hint::black_box;

use board::{StackPaint, Trap, Verdict, number, println};
use perfmon_core::record::Data;
use perfmon_core::unwind::{Frames, Unwind};
use perfmon_core::{
    BufferMode, Config, Context, DrainStatus, Error, Event, Flags, Format, Profiler,
};

static PROFILER: Profiler = Profiler::new();

board::kernel! {
    main: main,
    overflow: |trap: Trap| _ = PROFILER.interrupt(0, trap.context()),
    tick: |trap: Trap| _ = PROFILER.tick(0, trap.context()),
}

const RATE: u32 = 10_000;
const NAME: &str = "/a/name/that/is/longer/than/the/128/bytes/that/are/kept/of/it/so/that/each/\
                    note/is/as/large/as/it/can/be/and/few/of/them/fill/the/catalog";
const BUILD_ID: &[u8] = &[0xb1; 64];

/// Makes a call, and prints the stack that it took. Its result is the caller's data.
macro_rules! measure {
    ($name:literal, $call:expr) => {{
        let paint = StackPaint::apply();
        // The optimiser could hide the call in this frame. Without it, a closure would add its own.
        let result = if cfg!(debug_assertions) { $call } else { in_own_frame(|| $call) };
        let bytes = paint.bytes_used();
        report($name, bytes);
        result
    }};
}

fn report(call: &str, bytes: usize) {
    println!("{call}={bytes}");
}

fn main() -> Verdict {
    let bytes = Profiler::bytes_needed::<board::Source>(2, 4);
    let (memory, source) = (&mut board::spare_memory()[..bytes], board::source());
    measure!("lend", PROFILER.lend(source, 2, memory))?;
    measure!("properties", PROFILER.properties(0))?;
    for mode in [BufferMode::Linear, BufferMode::Flight, BufferMode::Stream] {
        profile(mode)?;
    }
    if number("self_test", 1) != 0 {
        test_self();
    }
    measure!("reclaim", PROFILER.reclaim()).map(drop)
}

#[inline(never)]
fn in_own_frame<T>(call: impl FnOnce() -> T) -> T {
    call()
}

fn profile(mode: BufferMode) -> Verdict {
    let (event, flags) = black_box((Event::Cycles, Flags::STACK));
    let mut config = measure!("with_event", Config::with_event(event, RATE, flags))?;
    config.set_buffer_mode(mode);
    config.set_max_sample_rate(None);
    measure!("create", PROFILER.create(&config))?;
    assert!(measure!("config", PROFILER.config()).as_ref() == Some(&config));
    measure!("start", PROFILER.start(0))?;
    measure!("declare_kernel", PROFILER.declare_kernel(0, BUILD_ID))?;
    measure!("declare_idle", PROFILER.declare_idle(0))?;
    measure!("declare_alias", PROFILER.declare_alias(0..4096, 4096))?;

    // First with room for everything, and then with none in the buffer or in the catalog.
    run_process(1, || take_samples(1));
    take_samples(20);
    let crowd = 1000..1400;
    crowd.clone().for_each(|task| _ = PROFILER.name_task(0, task, NAME));
    run_process(2, || take_samples(20));
    // The gaps that these leave are closed by the next name.
    run_process(3, || {
        crowd.clone().for_each(|task| PROFILER.exit(0, Some(task), None));
        crowd.clone().for_each(|task| _ = PROFILER.name_task(0, task, NAME));
        crowd.clone().take(4).for_each(|task| PROFILER.exit(0, Some(task), None));
    });
    crowd.for_each(|task| PROFILER.exit(0, Some(task), None));

    take_samples(20);
    measure!("stop", PROFILER.stop(0));
    measure!("resume", PROFILER.resume(0))?;
    take_samples(20);
    measure!("stop_all", PROFILER.stop_all(0))?;
    read_trace()?;
    if mode == BufferMode::Stream {
        let mut drain = measure!("drain", PROFILER.drain(Format::Text))?;
        drain.close();
        assert_eq!(measure!("drain_poll", drain.poll(<[u8]>::len)), DrainStatus::Done);
    }
    // In CPU 1's name, so that CPU 0 has requests to obey. Only one at a time has the counters.
    measure!("start_all", PROFILER.start_all(1))?;
    PROFILER.stop(1);
    measure!("poll", PROFILER.poll(0));
    assert!(PROFILER.is_started(0));
    take_samples(20);
    PROFILER.stop_all(1)?;
    measure!("poll", PROFILER.poll(0));
    assert!(!PROFILER.is_collecting());
    Ok(())
}

/// Makes each call that writes a record or a name, after `prepare`. A full catalog may refuse.
fn run_process(task: u64, prepare: impl Fn()) {
    let child = task + 100;
    let check = |result| assert!(matches!(result, Ok(()) | Err(Error::CatalogFull)));
    prepare();
    check(measure!("name_task", PROFILER.name_task(0, task, NAME)));
    prepare();
    measure!("switch_task", PROFILER.switch_task(0, task));
    prepare();
    check(measure!("exec", PROFILER.exec(0, task, task, NAME, 0..4096, BUILD_ID)));
    prepare();
    check(measure!(
        "declare_image",
        PROFILER.declare_image(0, Some(task), 0..8192, NAME, BUILD_ID)
    ));
    prepare();
    check(measure!("fork", PROFILER.fork(0, task, child, Some([task, child]))));
    prepare();
    check(measure!("exec", PROFILER.exec(0, task, task, NAME, 0..4096, BUILD_ID)));
    prepare();
    check(measure!("name_task", PROFILER.name_task(0, task, NAME)));
    prepare();
    measure!("marker", PROFILER.marker(0, NAME));
    prepare();
    measure!("gauge", PROFILER.gauge(0, NAME, i64::MIN));
    prepare();
    measure!("exit", PROFILER.exit(0, Some(task), Some(task)));
}

fn read_trace() -> Verdict {
    measure!("space_available", PROFILER.space_available(0));
    let mut deepest = 0;
    measure!("for_each_record", {
        PROFILER.for_each_record(0, |record| {
            if let Data::Sample(sample) = &record.data {
                deepest = sample.stack.frames.len().max(deepest);
            }
        })
    });
    assert_eq!(deepest, Config::MAX_STACK_DEPTH as usize);
    for format in [Format::Binary, Format::Text] {
        measure!("write_trace", PROFILER.write_trace(format, |bytes| _ = black_box(bytes)));
        let mut bytes = measure!("trace_bytes", PROFILER.trace_bytes(format))?;
        let out = &mut [0; 16_384];
        while measure!("trace_bytes_read", bytes.read(out)) == out.len() {}
    }
    measure!("write_text", PROFILER.write_text(|line| _ = black_box(line)));
    Ok(())
}

/// A system call's stack that is deeper than any limit.
struct Endless;

impl Unwind for Endless {
    fn walk(&self, frames: &mut Frames<'_>) {
        for start in [0x1000, 0x2000] {
            frames.link(start);
            frames.top(&[start as usize; 4]);
            (0..100).all(|frame| frames.push(start + frame % 40));
            frames.enter_user();
        }
    }
}

fn take_samples(samples: usize) {
    for _ in 0..samples {
        board::spin::<0>(RATE.into());
        PROFILER.interrupt(0, Context::new(0x1000).stack(Endless));
        PROFILER.tick(0, Context::new(0x1000).stack(Endless));
    }
}

/// Each test is measured while it waits in vain for an interrupt.
fn test_self() {
    assert!(measure!("self_test", PROFILER.self_test(0)).is_err());
    core::cfg_select! {
        target_arch = "aarch64" => board::enable_overflow_interrupt(),
        _ => board::start_ticks(10_000),
    }
    let paint = StackPaint::apply();
    let masked = |wait: &mut dyn FnMut()| {
        core::cfg_select! {
            target_arch = "aarch64" => board::mask_all_interrupts(),
            _ => board::mask_interrupts(),
        }
        paint.renew();
        wait();
    };
    let verdict = in_own_frame(|| PROFILER.self_test_masking(0, masked));
    let bytes = paint.bytes_used();
    assert_eq!(verdict, Err(perfmon_core::Fault::Blind));
    report("self_test_masking", bytes);
}
