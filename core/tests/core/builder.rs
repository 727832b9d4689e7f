//! Records from elsewhere, written in the buffer's encoding and read back.

use perfmon_core::buffer::build::{Builder, header};
use perfmon_core::buffer::{Buffer, RawRecord};
use perfmon_core::record::*;
use perfmon_core::{DecodeErrorKind, EventId, Flags};

use crate::rounds;

const EVENTS: [(EventId, u64); 2] = [(EventId(0x801), 10), (EventId(0x802), 7)];

fn built(records: &[Record<'_>]) -> Vec<u8> {
    let mut builder = Builder::<Vec<u8>>::default();
    for record in records {
        let is_its = |event| matches!(record.data, Data::Sample(sample) if sample.event == event);
        builder
            .push(record, EVENTS.iter().find(|(event, _)| is_its(*event)).map_or(0, |its| its.1));
    }
    builder.bytes
}

fn file(records: &[u8]) -> Vec<u8> {
    [header(Arch::Aarch64, true, 5, records.len()).as_flattened(), records].concat()
}

/// Gives `check` the records that come back, but for the description and the task switches.
fn round_trip(records: &[Record<'_>], check: impl FnOnce(&[Record<'_>])) {
    let events = EVENTS.map(|(id, rate)| EventInfo::new(id, rate, Flags::PC, b"name"));
    let (description, bytes) =
        (built(&events.map(|event| Record::new(None, 0, event))), file(&built(records)));
    let buffer = Buffer::from_fuchsia(0, &bytes).unwrap().described_by(&description);
    assert_eq!(
        (buffer.arch(), buffer.filled_up(), buffer.ticks_per_second()),
        (Arch::Aarch64, true, 5)
    );
    let found = buffer.records().skip(EVENTS.len()).map(Result::unwrap);
    check(&found.filter(|record| !matches!(record.data, Data::Switch(_))).collect::<Vec<_>>());
}

fn plain<'a>() -> Sample<'a> {
    let mut sample = Sample::default();
    (sample.event, sample.weight) = EVENTS[0];
    (sample.pc, sample.privilege) = (Some(1), Privilege::Kernel);
    sample
}

#[test]
fn any_records_come_back_as_they_were() {
    let frames: Vec<_> = (0..3).map(Address::new).collect();
    let branches: Vec<_> = (0..33).map(|from| Branch::new(from, 1, 2, true)).collect();
    for seed in 0..rounds(200, 1) {
        let (mut random, mut time) = (fastrand::Rng::with_seed(seed), 0);
        let record = |_| {
            let (event, rate) = EVENTS[random.usize(..2)];
            let mut sample = plain();
            (sample.event, sample.weight) = (event, rate * random.u64(1..3));
            let data: Data<'_> = match random.u8(..10) {
                0 => Count::new(event, random.u64(..)).into(),
                1 => Value::new(event, random.u64(..)).into(),
                2 => Marker::new(&[7; 135][..random.usize(120..135)]).into(),
                3..6 => {
                    sample.space = random.u64(..);
                    sample.into()
                }
                _ => {
                    sample.pc = random.bool().then(|| random.u64(..));
                    sample.space = sample.pc.map_or(0, |_| random.u64(..));
                    sample.task = random.bool().then(|| random.u64(..2));
                    sample.privilege = [Privilege::Kernel, Privilege::User][random.usize(..2)];
                    sample.masked = random.bool();
                    sample.stack.frames = &frames[random.usize(..=3)..];
                    sample.stack.kernel_frames = random.usize(..=sample.stack.frames.len());
                    (sample.stack.link, sample.stack.cut_short) =
                        (random.bool().then_some(9), random.bool());
                    if sample.stack.cut_short {
                        sample.stack.cause = CutCause::NoFramePointer;
                    }
                    sample.stack.user_link = random.bool().then_some(8);
                    [sample.stack.top, sample.stack.user_top] =
                        [(); 2].map(|()| &frames[random.usize(..=3)..]);
                    sample.epoch = random.u64(..2);
                    sample.branches = &branches[..[0, 2, 32, 33][random.usize(..4)]];
                    sample.into()
                }
            };
            time += random.u64(..2) << 33;
            Record::new(Some(0), time, data)
        };
        let records: Vec<_> = (0..rounds(50, 15)).map(record).collect();
        round_trip(&records, |found| assert_eq!(found, records, "seed {seed}"));
    }
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn what_is_over_a_limit_is_cut_or_left_out() {
    let (frames, branches) = ([Address::new(1); 1025], [Branch::default(); 1025]);
    let with = |len, cut_short| {
        let mut sample = plain();
        (sample.stack.frames, sample.branches) = (&frames[..len], &branches[..len]);
        sample.stack.cut_short = cut_short;
        sample.stack.cause = if cut_short { CutCause::Depth } else { CutCause::Unknown };
        Record::new(Some(0), 0, sample)
    };
    let marker = |len| Record::new(Some(0), 0, Marker::new(&[1; 1023][..len]));
    round_trip(&[with(1024, false), with(1025, false), marker(1022), marker(1023)], |found| {
        assert_eq!(found, [with(1024, false), with(1024, true), marker(1022)]);
    });
}

#[test]
fn what_fuchsia_has_records_for_takes_those_alone() {
    let (event, branches) = (EVENTS[0].0, [Branch::new(1, 2, 3, false)]);
    let (mut sample, mut tick) = (plain(), plain());
    (sample.space, sample.branches, tick.pc) = (6, &branches, None);
    let data: [Data<'_>; 4] =
        [sample.into(), Count::new(event, 4).into(), Value::new(event, 5).into(), tick.into()];
    let bytes = file(&built(&data.map(|data| Record::new(None, 8, data))));
    let raw = Buffer::from_fuchsia(0, &bytes).unwrap().raw_records().map(Result::unwrap);
    let time = RawRecord::Time { event: EventId(0), ticks: 8 };
    let expected = [
        (24, time),
        (36, RawRecord::Pc { event, space: 6, pc: 1 }),
        (56, RawRecord::LastBranch { event, space: 6, branches: &branches }),
        (96, RawRecord::Count { event, count: 4 }),
        (108, RawRecord::Value { event, value: 5 }),
        (120, time),
        (132, RawRecord::Tick { event }),
    ];
    assert_eq!(raw.collect::<Vec<_>>(), expected);
}

#[test]
fn an_unknown_record_is_passed_over_and_a_bad_one_is_corrupt_at_its_offset() {
    let samples = built(&[Record::new(None, 1, plain()); 3]);
    let after_samples = |record: &[u8]| {
        let bytes = file(&[&samples, record].concat());
        let records = Buffer::from_fuchsia(0, &bytes).unwrap().records();
        records.collect::<Result<Vec<_>, _>>().map(|records| records.len())
    };
    assert_eq!(Buffer::from_fuchsia(0, &file(&[])).unwrap().records().count(), 0);
    assert_eq!(after_samples(&[0xff, 0, 8, 0, 9, 9, 9, 9]), Ok(3));
    assert_eq!(after_samples(&[0x86, 127, 8, 0, 1, 9, 0, 0]), Ok(3));
    for (record, cause) in [
        (&[0x80, 0, 0, 0][..], "an impossible record length"),
        (&[0x80, 0, 6, 0, 0, 0, 0, 0], "an impossible record length"),
        (&[0x80, 0, 12, 0, 0, 0, 0, 0], "a record runs past the end"),
        (&[7, 0, 0, 0], "an unknown record type"),
        (&[7, 0, 0], "a record runs past the end"),
        (&[0x86, 42, 12, 0, 4, 0x80, 0x80, 0x80, 0x80, 0, 0, 0], "a malformed field"),
    ] {
        let error = after_samples(record).unwrap_err();
        assert_eq!((error.offset(), error.kind()), (24 + 96, DecodeErrorKind::Corrupt(cause)));
    }
}

#[test]
fn branches_go_to_their_own_events_sample_across_other_records() {
    let word = |kind: u32, event: u32| kind | event << 16;
    let branches = |event| [word(6, event), 1, 0, 0, event, 0, 0, 0, 0, 0];
    let (time, pc) = ([word(1, 0), 0, 0], |event| [word(5, event), 0, 0, 0, 0]);
    let counts = [word(3, 9), 0, 0].repeat(31);
    let stack = [word(0x81, 24), 1, 0, 0, 5, 0];
    let groups = [
        [&time[..], &pc(1), &counts, &branches(1)].concat(),
        [&time[..], &pc(1), &pc(2), &stack, &branches(2)].concat(),
        [&time[..], &pc(1), &pc(1), &branches(1)].concat(),
        [&time[..], &pc(1), &branches(3), &branches(1)].concat(),
    ];
    let bytes =
        file(&groups.concat().iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
    let samples = Buffer::from_fuchsia(0, &bytes).unwrap().records().filter_map(|record| {
        let Data::Sample(sample) = record.unwrap().data else { return None };
        Some((sample.event.0, sample.stack.frames.len(), sample.branches.first().map(Branch::from)))
    });
    let expected = [
        &[(1, 0, Some(1))][..],
        &[(1, 0, None), (2, 1, Some(2))],
        &[(1, 0, Some(1)), (1, 0, None)],
        &[(1, 0, None), (3, 0, Some(3)), (1, 0, Some(1))],
    ];
    assert_eq!(samples.collect::<Vec<_>>(), expected.concat());
}
