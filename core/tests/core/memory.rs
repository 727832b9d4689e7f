//! A copy of the static storage reads as the live buffers do.

use std::os::unix::fs::FileExt;

use perfmon_core::buffer::{Buffer, CATALOG_MAGIC, DESCRIPTOR_MAGIC};
use perfmon_core::record::Arch;
use perfmon_core::{
    BufferMode, Context, Controller, DecodeError, DecodeErrorKind, Flags, Storage, Timer,
};

use crate::{PAGES, Profiler, clock, config};

const RATE: u64 = 5 << 32 | 7;
const TAIL: usize = 32;
const WRAP: usize = 36;
const CAPTURE_END: usize = 4096 + 16;

/// A profiler that has taken `ticks` samples on CPU 1.
struct Kernel(&'static Storage<Timer, 2, PAGES>, Profiler);

impl Kernel {
    fn new(mode: BufferMode, ticks: u64) -> Self {
        let storage = Box::leak(Box::new(Storage::new()));
        let profiler = Controller::new(Timer::new(clock, || RATE), storage);
        profiler.create(1, &config(mode, Flags::PC)).unwrap();
        profiler.name_task(1, 7, "seven").unwrap();
        profiler.switch_task(1, 7);
        profiler.start(1).unwrap();
        (0..ticks).for_each(|pc| _ = profiler.tick(1, Context::new(pc)));
        Self(storage, profiler)
    }

    /// The storage from `magic` on. It is read as a debugger would, so padding does no harm.
    fn dump(&self, magic: [u8; 16]) -> Vec<u8> {
        let (mut bytes, address) =
            (vec![0; size_of_val(self.0)], std::ptr::from_ref(self.0).addr());
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        memory.read_exact_at(&mut bytes, address as u64).unwrap();
        bytes.split_off(bytes.windows(16).position(|found| found == magic).unwrap())
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

fn read(bytes: &[u8]) -> Result<(), DecodeError> {
    Buffer::from_memory(bytes)?.records().try_for_each(|record| record.map(drop))
}

#[test]
fn a_dump_has_the_live_records_in_every_mode_and_state() {
    for mode in [BufferMode::Linear, BufferMode::Flight, BufferMode::Stream] {
        for (ticks, stopped) in [(0, false), (5, true), (300, false), (300, true)] {
            let kernel = Kernel::new(mode, ticks);
            stopped.then(|| kernel.1.stop(1));
            let [names, bytes] = [CATALOG_MAGIC, DESCRIPTOR_MAGIC].map(|magic| kernel.dump(magic));
            let [names, dumped] = [&names, &bytes].map(|bytes| Buffer::from_memory(bytes).unwrap());
            let trace = kernel.1.trace();
            assert!(names.records().chain(dumped.records()).eq(trace.reader()), "{mode:?} {ticks}");

            let full = ticks == 300 && mode != BufferMode::Flight;
            for buffer in [dumped, trace.buffer(1).unwrap()] {
                assert_eq!((buffer.cpu(), buffer.arch()), (Some(1), Arch::TARGET));
                assert_eq!(buffer.ticks_per_second(), RATE);
                assert_eq!((buffer.is_stopped(), buffer.filled_up()), (stopped, full));
            }
            assert!(dumped.raw_records().eq(trace.buffer(1).unwrap().raw_records()));
            assert_eq!(names.cpu(), None);
        }
    }
}

#[test]
fn a_bit_of_the_tail_says_which_entry_has_what_came_before() {
    for ticks in [150, 151] {
        let bytes = Kernel::new(BufferMode::Flight, ticks).dump(DESCRIPTOR_MAGIC);
        let entry = [88, 112][word(&bytes, TAIL) as usize >> 27 & 1];
        let kept: usize = Buffer::from_memory(&bytes).unwrap().record_bytes().concat().len() / 32;
        assert_eq!(
            (word(&bytes, entry), word(&bytes, entry + 16)),
            (ticks as u32 - kept as u32, 7)
        );
    }
}

#[test]
fn a_dump_that_is_cut_anywhere_is_truncated() {
    let kernel = Kernel::new(BufferMode::Flight, 150);
    let [names, buffer] = [CATALOG_MAGIC, DESCRIPTOR_MAGIC].map(|magic| kernel.dump(magic));
    let ends = [28 + 4 * word(&names, 20), 4096 + 4 * word(&buffer, WRAP)];
    for (bytes, end) in [names, buffer].iter().zip(ends.map(|end| end as usize)) {
        assert_eq!(read(&bytes[..end]), Ok(()));
        for len in 0..end {
            assert_eq!(
                read(&bytes[..len]).unwrap_err().kind(),
                DecodeErrorKind::Truncated,
                "{len}"
            );
        }
    }
}

#[test]
fn an_impossible_descriptor_is_refused_at_its_field() {
    let bytes = Kernel::new(BufferMode::Flight, 150).dump(DESCRIPTOR_MAGIC);
    let (tail, wrap) = (word(&bytes, TAIL) & 0x7ff_ffff, word(&bytes, WRAP));
    let with = |fields: &[(usize, u32)]| {
        let mut changed = bytes.clone();
        for (at, value) in fields {
            changed[*at..][..4].copy_from_slice(&value.to_le_bytes());
        }
        Buffer::from_memory(&changed).map(drop).map_err(|error| (error.offset(), error.kind()))
    };
    let (version, capacity, description) = (16, 24, 44);
    let corrupt: [(&[_], _); 9] = [
        (&[(0, 0)], 0),
        (&[(version, 0)], version),
        (&[(version, 256)], version),
        (&[(capacity, wrap - 1)], TAIL),
        (&[(TAIL, 5)], TAIL),
        (&[(WRAP, tail - 1)], TAIL),
        (&[(description, 801)], TAIL),
        (&[(capacity, u32::MAX), (WRAP, (1 << 26) + 1)], TAIL),
        (&[(CAPTURE_END, (1 << 28) + 1)], 16),
    ];
    for (fields, offset) in corrupt {
        let result = with(fields);
        assert!(
            matches!(result, Err((at, DecodeErrorKind::Corrupt(_))) if at == offset),
            "{fields:?}"
        );
    }
    assert_eq!(with(&[(version, 3)]), Err((version, DecodeErrorKind::NewerVersion(3))));
    assert_eq!(with(&[(capacity, wrap), (description, 800)]), Ok(()));
    assert_eq!(with(&[(capacity, u32::MAX), (WRAP, 1 << 26)]), Ok(()));
    assert_eq!(with(&[(capacity, u32::MAX), (CAPTURE_END, 1 << 28)]), Ok(()));
}
