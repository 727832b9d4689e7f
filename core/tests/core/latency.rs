//! Spans, waits and the kernel's own events. The guests measure them with a real scheduler.

use perfmon_core::record::{Data, LeaveCause};
use perfmon_core::unwind::Unwind;
use perfmon_core::{BufferMode, Context, Event, EventId, Flags, Format, Label, Leaving};

use crate::controller::Depth;
use crate::{Profiler, config, decode, profiler};

const LOCK: Label = Label(3);
/// It takes two bytes in a note.
const DISK: Label = Label(200);

/// What `pick` makes of each record, from the stream.
fn picked<T>(profiler: &Profiler, mut pick: impl FnMut(&Data<'_>) -> Option<T>) -> Vec<T> {
    let (mut stream, mut all) = (Vec::new(), Vec::new());
    profiler.write_trace(Format::Binary, |packet| stream.extend(packet));
    decode(&stream, |record| all.extend(pick(&record.data)));
    all
}

fn start(profiler: &Profiler, own: &[(Label, u32, Flags)]) {
    let mut config = config(BufferMode::Linear, Flags::PC);
    config.set_stack_depth(5).unwrap();
    for (label, period, flags) in own {
        config.add_event(Event::Own(*label), *period, *flags).unwrap();
    }
    profiler.create(1, &config).unwrap();
    profiler.start(0).unwrap();
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn spans_and_waits_are_recorded_as_they_are_told() {
    let profiler = profiler!();
    profiler.begin_span(0, LOCK, 1);
    start(profiler, &[]);
    profiler.begin_span(0, DISK, u32::MAX);
    for why in [Leaving::Runnable, Leaving::Blocked(DISK), Leaving::Blocked(LOCK), Leaving::Exited]
    {
        profiler.leave_cpu(0, why, Context::new(9).stack(Depth(2)));
    }
    profiler.wake_task(0, u64::MAX - 1);
    profiler.end_span(0, DISK);
    profiler.stop(0);
    profiler.end_span(0, LOCK);

    let said = picked(profiler, |data| match data {
        Data::SpanBegin(it) => Some(format!("begin {} {:x}", it.label, it.number)),
        Data::SpanEnd(it) => Some(format!("end {}", it.label)),
        Data::Leave(it) => Some(format!("{} {}", it.cause.name(), it.reason)),
        Data::Wake(it) => Some(format!("wake {:x}", it.task)),
        Data::Loss(_) => Some("loss".into()),
        Data::Sample(it) if it.event == EventId::OFF_CPU => {
            Some(format!("at {} under {}", it.pc?, it.stack.frames.len()))
        }
        _ => None,
    });
    assert_eq!(
        said.join(", "),
        "begin 200 ffffffff, at 9 under 2, runnable 0, at 9 under 2, blocked 200, \
         at 9 under 2, blocked 3, exited 0, wake fffffffffffffffe, end 200"
    );
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn an_own_event_has_its_exact_total_and_samples_that_add_up_to_it() {
    let profiler = profiler!();
    start(profiler, &[(LOCK, 100, Flags::PC), (DISK, 1000, Flags::STACK)]);
    let site = |pc| Context::new(pc).stack(Depth(2));
    for _ in 0..3 {
        (0..4).for_each(|_| profiler.count_event(0, LOCK, 25, 0xa, site(1)));
        profiler.count_event(0, DISK, 2000, 0xb, site(2));
        profiler.count_event(0, Label(9), 2000, 0xc, site(3));
    }
    profiler.stop(0);

    let samples = picked(profiler, |data| match data {
        Data::Sample(it) => Some((it.event.label()?, it.pc?, it.weight, it.stack.frames.len())),
        _ => None,
    });
    assert_eq!(samples, [(LOCK, 1, 100, 0), (DISK, 2, 2000, 2)].repeat(3));
    let totals = picked(profiler, |data| match data {
        Data::Total(it) => Some((it.event.label()?, it.count)),
        _ => None,
    });
    assert_eq!(totals, [(LOCK, 300), (DISK, 6000)]);
}

/// A stack that takes all the room that one can.
struct Largest;

impl Unwind for Largest {
    fn walk(&self, frames: &mut perfmon_core::unwind::Frames<'_>) {
        let fill = |frames: &mut perfmon_core::unwind::Frames<'_>| {
            frames.link(1);
            frames.top(&[1, 2, 3, 4]);
        };
        fill(frames);
        frames.enter_user();
        fill(frames);
        while frames.push(u64::MAX) {}
    }
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn each_call_is_recorded_or_counted_as_lost_when_the_buffer_fills() {
    const CALLS: u64 = 600;
    let calls: [fn(&Profiler); 5] = [
        |profiler| profiler.begin_span(0, LOCK, 1),
        |profiler| profiler.end_span(0, LOCK),
        |profiler| profiler.wake_task(0, 1),
        |profiler| profiler.leave_cpu(0, Leaving::Runnable, Context::new(1).stack(Largest)),
        |profiler| profiler.count_event(0, LOCK, 1, 7, Context::new(1).stack(Largest)),
    ];
    for call in calls {
        let profiler = profiler!();
        start(profiler, &[(LOCK, 1, Flags::STACK)]);
        (0..CALLS).for_each(|_| call(profiler));
        profiler.stop(0);
        let counts = picked(profiler, |data| match data {
            Data::SpanBegin(_) | Data::SpanEnd(_) | Data::Wake(_) => Some([1, 0]),
            Data::Leave(it) if it.cause == LeaveCause::Runnable => Some([1, 0]),
            Data::Sample(it) if it.event != EventId::OFF_CPU => Some([1, 0]),
            Data::Loss(it) => Some([0, it.samples + it.others]),
            _ => None,
        });
        let [kept, lost] = [0, 1].map(|kind| counts.iter().map(|it| it[kind]).sum::<u64>());
        assert!(kept >= 10 && lost != 0 && kept + lost == CALLS, "{kept} and {lost}");
        assert!(profiler.space_available(0) < 600, "calls were lost while there was room");
    }
}
