//! Takes whole records out of the kernel's ring.

use std::ops::Range;

use anyhow::{Context, Result};

use crate::formats::perf::Header;

/// The kernel's mapping, or a test's memory.
pub trait RingMemory {
    /// The bytes from the tail to the head: up to the ring's end, and then from its start.
    fn unread(&self) -> [&[u8]; 2];
    fn consume(&mut self, len: usize);
}

/// Where the bytes between two positions lie in a ring of `size`.
pub fn ranges(tail: u64, head: u64, size: usize) -> [Range<usize>; 2] {
    let (start, len) =
        ((tail % size as u64) as usize, head.wrapping_sub(tail).min(size as u64) as usize);
    [start..size.min(start + len), 0..(start + len).saturating_sub(size)]
}

/// How many bytes of records are in the ring now.
pub fn level(ring: &impl RingMemory) -> usize {
    ring.unread().iter().map(|part| part.len()).sum()
}

/// Passes on the records up to an earlier [`level`], and gives their room back.
pub fn drain(
    ring: &mut impl RingMemory,
    level: usize,
    each: impl FnMut(Header, &[u8]) -> Result<()>,
) -> Result<()> {
    peek(ring, level, each).map(|()| ring.consume(level))
}

/// The same, but it leaves them there.
pub fn peek(
    ring: &impl RingMemory,
    level: usize,
    mut each: impl FnMut(Header, &[u8]) -> Result<()>,
) -> Result<()> {
    let [first, second] = ring.unread();
    let (mut bytes, mut wrapped) =
        (&first[..level.min(first.len())], &second[..level.saturating_sub(first.len())]);
    while !bytes.is_empty() || !wrapped.is_empty() {
        if bytes.is_empty() {
            bytes = std::mem::take(&mut wrapped);
        }
        // Records are multiples of 8 bytes, so a header is never split.
        let header = Header::of(bytes).filter(|header| usize::from(header.size) >= Header::SIZE);
        let header = header.context("the kernel's ring holds a malformed record")?;
        if let Some(record) = bytes.split_off(..usize::from(header.size)) {
            each(header, record)?;
        } else {
            let rest = wrapped
                .split_off(..usize::from(header.size) - bytes.len())
                .context("the kernel's ring ends in a record")?;
            each(header, &[std::mem::take(&mut bytes), rest].concat())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use perfmon_core::EventId;
    use perfmon_core::record::{Branch, Data, Privilege};
    use zerocopy::IntoBytes;

    use super::*;
    use crate::formats::perf::attr::{branch, sample};
    use crate::formats::perf::{Attr, Converter, context, kind, misc};

    struct Memory {
        bytes: Vec<u8>,
        tail: u64,
        head: u64,
    }

    impl Memory {
        fn write_sample(&mut self, words: &[u64]) {
            let header = Header {
                kind: kind::SAMPLE,
                misc: misc::KERNEL,
                size: 8 + words.as_bytes().len() as u16,
            };
            for byte in header.as_bytes().iter().chain(words.as_bytes()) {
                let at = self.head as usize % self.bytes.len();
                (self.bytes[at], self.head) = (*byte, self.head + 1);
            }
        }
    }

    impl RingMemory for Memory {
        fn unread(&self) -> [&[u8]; 2] {
            ranges(self.tail, self.head, self.bytes.len()).map(|range| &self.bytes[range])
        }

        fn consume(&mut self, len: usize) {
            self.tail += len as u64;
        }
    }

    #[test]
    fn samples_with_stacks_and_branches_survive_a_wrap_at_every_word() {
        for hardware_index in [&[][..], &[31]] {
            let sample_type = sample::IP
                | sample::TID
                | sample::TIME
                | sample::PERIOD
                | sample::CALLCHAIN
                | sample::BRANCH_STACK;
            let branch_sample_type =
                branch::ANY | (hardware_index.len() as u64 * branch::HARDWARE_INDEX);
            let mut converter = Converter::default();
            converter.add_event(
                Attr { period: 1, sample_type, branch_sample_type, ..Attr::default() },
                EventId(7),
                None,
            );
            for start in (0..512).step_by(8) {
                let mut ring =
                    Memory { bytes: vec![0; 512], tail: 1024 + start, head: 1024 + start };
                for time in 0..3 {
                    let chain = [5, context::KERNEL, 0xf100, 0xf200, context::USER, 0x300];
                    // The flags are: mispredicted, predicted, two of transactions, then cycles.
                    let branches = [0x10, 0x20, 1 | 9 << 4, 0x30, 0x40, 2 | 0xffff << 4 | 5 << 20];
                    ring.write_sample(
                        &[
                            &[0xf100, 12 << 32 | 11, time, 500][..],
                            &chain,
                            &[2],
                            hardware_index,
                            &branches,
                        ]
                        .concat(),
                    );
                }
                let mut times = Vec::new();
                let mut check = |record: &perfmon_core::record::Record<'_>| {
                    let Data::Sample(sample) = record.data else { panic!("{record:?}") };
                    assert_eq!(
                        (sample.event, sample.pc, sample.weight, sample.privilege),
                        (EventId(7), Some(0xf100), 500, Privilege::Kernel)
                    );
                    assert_eq!(
                        (record.cpu, sample.space, sample.task, sample.stack.kernel_frames),
                        (Some(3), 11, Some(12), 1)
                    );
                    assert!(
                        sample.stack.frames.iter().map(|frame| frame.get()).eq([0xf200, 0x300])
                    );
                    assert_eq!(
                        sample.branches,
                        [Branch::new(0x10, 0x20, 9, true), Branch::new(0x30, 0x40, 0xffff, false)]
                    );
                    times.push(record.time);
                    Ok(())
                };
                let level = level(&ring);
                drain(&mut ring, level, |_, record| {
                    converter.convert(record, Some(3), None, &mut check).map(Result::unwrap)
                })
                .unwrap();
                assert_eq!((times, ring.tail), (vec![0, 1, 2], ring.head));
            }
        }
    }
}
