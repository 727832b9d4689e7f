use perfmon_core::buffer::{Buffer, Cursor, Reader};
use perfmon_core::record::{Arch, Data, SourceKind};
use perfmon_core::{BufferMode, Context, DecodeErrorKind, EventId, Flags};

use crate::{config, profiler};

/// A buffer with all six of Fuchsia's records, laid out from its header file's description.
fn fuchsia() -> Vec<u8> {
    let head = |kind: u32, event: u32| kind | event << 16;
    let records = [
        &[head(1, 0), 500, 0][..],
        &[head(5, 0x1001), 0xa5, 0, 0x9c, 0],
        &[head(2, 0x806)],
        &[head(3, 0x804), 12, 0],
        &[head(4, 0x201c), 44, 0],
        &[head(6, 0x1001), 1, 0xa5, 0, 0xf0, 0, 0x70, 0, 9, 1 << 31],
        &[head(1, 0x806), 600, 0],
    ]
    .concat();
    let header = [1 << 16, 1, 1000, 0, 24 + 4 * records.len() as u32, 0];
    header.iter().chain(&records).flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn fuchsias_records_become_samples_counts_and_values() {
    let bytes = fuchsia();
    let buffer = Buffer::from_fuchsia(3, &bytes).unwrap();
    assert_eq!(
        (buffer.arch(), buffer.ticks_per_second(), buffer.filled_up()),
        (Arch::X86_64, 1000, true)
    );
    let records: Vec<_> = buffer.records().map(Result::unwrap).collect();
    let kinds: Vec<_> = records.iter().map(|record| (record.data.kind(), record.time)).collect();
    assert_eq!(
        kinds,
        [("sample", 500), ("sample", 500), ("count", 500), ("value", 500), ("sample", 600)]
    );
    let Data::Sample(sample) = records[0].data else { panic!("{records:?}") };
    assert_eq!(
        (records[0].cpu, sample.event, sample.space, sample.pc),
        (Some(3), EventId(0x1001), 0xa5, Some(0x9c))
    );
    let [branch] = sample.branches else { panic!("{sample:?}") };
    assert_eq!(
        (branch.from(), branch.to(), branch.cycles(), branch.mispredicted()),
        (0xf0, 0x70, 9, true)
    );
}

#[test]
fn a_cut_at_any_byte_is_truncation_and_a_bad_record_is_corruption_at_its_offset() {
    let bytes = fuchsia();
    let first_error = |bytes: &[u8]| {
        Buffer::from_fuchsia(0, bytes)
            .and_then(|buffer| buffer.records().try_for_each(|record| record.map(drop)))
            .unwrap_err()
    };
    for len in 0..bytes.len() {
        let error = first_error(&bytes[..len]);
        assert!(
            error.kind() == DecodeErrorKind::Truncated && error.offset() <= len,
            "{len}: {error}"
        );
    }
    // A type, a number of branches, and the end of capture twice.
    for (at, value, offset) in
        [(56, 7, 56), (88, 33, 84), (16, bytes.len() as u8 - 4, 124), (16, 8, 16)]
    {
        let mut bad = bytes.clone();
        bad[at] = value;
        assert!(matches!(first_error(&bad).kind(), DecodeErrorKind::Corrupt(_)));
        assert_eq!(first_error(&bad).offset(), offset);
    }
    assert_eq!(
        first_error(&[&[9][..], &bytes[1..]].concat()).kind(),
        DecodeErrorKind::NewerVersion(9)
    );
}

#[test]
fn a_damaged_buffer_does_not_hide_the_next() {
    let bytes = fuchsia();
    let cursors =
        [&bytes[..40], &bytes].map(|bytes| Cursor::from(Buffer::from_fuchsia(0, bytes).unwrap()));
    assert_eq!(
        Reader::new(cursors).map(|record| record.is_ok()).collect::<Vec<_>>(),
        [false, true, true, true, true, true]
    );
}

fn pcs<'a>(reader: Reader<'a, [Cursor<'a>; 2]>) -> Vec<u64> {
    reader
        .flatten()
        .filter_map(|record| if let Data::Sample(sample) = record.data { sample.pc } else { None })
        .collect()
}

#[test]
fn cpus_are_read_in_turn_or_merged_by_time() {
    let profiler = profiler!();
    profiler.create(1, &config(BufferMode::Linear, Flags::PC)).unwrap();
    [0, 1].into_iter().for_each(|cpu| profiler.start(cpu).unwrap());
    (0..6).for_each(|pc| _ = profiler.tick([1, 0, 0][pc % 3], Context::new(pc as u64)));
    let trace = profiler.trace();
    assert_eq!(pcs(trace.reader()), [1, 2, 4, 5, 0, 3]);
    assert_eq!(pcs(trace.reader().by_time()), [0, 1, 2, 3, 4, 5]);

    let mut reader = trace.reader();
    assert_eq!(
        (reader.time(), reader.ticks_per_second(), reader.cpus().collect()),
        (0, 1000, vec![0, 1])
    );
    assert_eq!(reader.properties(1).unwrap().source, SourceKind::Timer);
    assert_eq!(
        reader.config(0).map(|event| (event.name, event.rate)).collect::<Vec<_>>(),
        [(&b"timer"[..], 1)]
    );
    assert_eq!(reader.next().unwrap().unwrap().time, reader.time());
}
