//! The ring's edges, which a configuration cannot be made to hit exactly.

use super::{Memory, Out, Page, Ring, Word, Writer, note_words};
use crate::format::buffer::layout::{Descriptor, Gap, Load, PAGE_WORDS, header, status};
use crate::format::pack::Unpacker;
use crate::format::record::BufferMode;

fn with_ring<T>(mode: BufferMode, capacity: usize, run: impl FnOnce(Ring<'_>, Writer) -> T) -> T {
    let memory = Memory::<[Page; 1]> { descriptor: Descriptor::new(), pages: [Word::zeros()] };
    let (ring, mut writer): (Ring<'_>, _) = (&memory, Writer::ZERO);
    crate::linked::use_mode(mode);
    writer.reset(ring, mode, capacity, 0);
    ring.descriptor.status.set(status::RUNNING);
    run(ring, writer)
}

#[test]
fn the_smallest_ring_takes_a_loss_and_its_largest_group_wherever_it_was_emptied() {
    let always_fits = |capacity| {
        (header::WORDS..=capacity).all(|head| {
            with_ring(BufferMode::Stream, capacity, |ring, mut writer| {
                writer.commit(ring, head);
                assert!(ring.move_tail(ring.descriptor.tail.load(), head, Gap::NONE));
                writer.lose(ring, 1, 0);
                writer.reserve(ring, 20, 0)
            })
        })
    };
    crate::linked::use_mode(BufferMode::Stream);
    for (largest, last) in [(20, 5), (5, 20)] {
        let capacity = Writer::minimum_capacity(BufferMode::Stream, largest, last);
        assert!(always_fits(capacity) && !always_fits(capacity - 1));
    }
}

#[test]
fn the_smallest_linear_buffer_takes_one_group_and_then_the_last() {
    let capacity = Writer::minimum_capacity(BufferMode::Linear, 20, 5);
    with_ring(BufferMode::Linear, capacity, |ring, mut writer| {
        writer.hold_back(5);
        assert!(writer.reserve(ring, 20, 0));
        writer.commit(ring, header::WORDS + 20);
        assert!(!writer.reserve(ring, 1, 0));
        writer.hold_back(0);
        assert!(writer.reserve(ring, 5, 0) && !writer.reserve(ring, 6, 0));
    });
}

#[test]
fn the_short_path_closes_before_its_window_its_room_or_its_memory_ends() {
    let last_head = |capacity, groups| {
        with_ring(BufferMode::Linear, capacity, |ring, mut writer| {
            assert!(writer.reserve(ring, 8, 0));
            writer.open_short_path(groups, 8);
            (header::WORDS..PAGE_WORDS).rfind(|head| {
                writer.commit(ring, *head);
                writer.short_path::<16>(ring).is_some_and(|(at, _)| at == *head)
            })
        })
    };
    assert_eq!(last_head(100, 0), None);
    assert_eq!(last_head(100, 5), Some(header::WORDS + 4 * 8 - 1));
    assert_eq!(last_head(100, 128), Some(100 - 8 - 1));
    assert_eq!(last_head(PAGE_WORDS, 128), Some(PAGE_WORDS - 16 - 1));
}

#[test]
fn readers_and_the_lock_exclude_each_other_and_too_many_readers_are_refused() {
    with_ring(BufferMode::Linear, 100, |ring, _| {
        let pins: [_; 15] = core::array::from_fn(|_| ring.pin());
        assert_eq!(pins.iter().flatten().count(), 14);
        assert!(!ring.lock());
        drop(pins);
        assert!(ring.lock() && !ring.lock() && ring.pin().is_none());
        ring.unlock();
        assert_eq!(ring.pin().unwrap().ranges[0], header::WORDS..header::WORDS);
    });
}

#[test]
fn a_note_takes_the_words_that_are_reserved_for_it_and_keeps_its_number() {
    let words = Word::zeros::<40>();
    for len in 120..136 {
        let mut out = Out { words: &words, at: 0 };
        out.note(39, &[1; 136][..len]);
        assert_eq!(out.at, note_words(len));
    }
    for number in [0, 1, 0x80, 0xa5c_3f71, (1 << 28) - 1] {
        Out { words: &words, at: 0 }.number_note(36, number);
        let payload = [&words[1], &words[2]].map(|word| word.load().to_le_bytes());
        let fields = Unpacker(payload.as_flattened()).bytes().unwrap();
        assert_eq!(Unpacker(fields).number(), Some(number.into()));
    }
}
