//! Writes records from elsewhere in the buffer's encoding, on a host. Not a stable interface.

use zerocopy::IntoBytes;

use super::layout::{
    MAX_FUCHSIA_BRANCHES, NO_TASK, extension_word, fuchsia_word, header, kind, size,
};
use crate::format::pack::Packer;
use crate::format::record::{Arch, Data, Privilege, Record, Sample};
use crate::ring::note_words;

/// The most that a record's 16-bit length allows, with room to spare.
const MAX_ITEMS: usize = 1024;

/// Appends the records of one CPU to `bytes`.
#[derive(Debug)]
pub struct Builder<E> {
    /// The records so far.
    pub bytes: E,
    time: u64,
    task: u64,
}

impl<E: Default> Default for Builder<E> {
    fn default() -> Self {
        Self { bytes: E::default(), time: 0, task: NO_TASK }
    }
}

/// Fuchsia's header for `len` bytes of records.
pub fn header(arch: Arch, full: bool, ticks_per_second: u64, len: usize) -> [[u8; 8]; 3] {
    let first = u64::from(arch.in_header()) << 16 | u64::from(full) << 32;
    [first, ticks_per_second, (header::WORDS * 4 + len) as u64].map(u64::to_le_bytes)
}

impl<E: for<'a> Extend<&'a u8>> Builder<E> {
    fn put(&mut self, first: u32, values: &[u64]) {
        self.bytes.extend(&first.to_le_bytes());
        values.iter().for_each(|value| self.bytes.extend(&value.to_le_bytes()));
    }

    /// Starts a group of records at `time`.
    pub fn begin_group(&mut self, time: u64) {
        self.time = time;
        self.put(fuchsia_word(kind::TIME, 0), &[time]);
    }

    /// Appends `record`. A sample's event has `rate`. A kernel sample of one period with no task
    /// or stack, a count and a value take Fuchsia's records alone. A note over 1 KiB is left out.
    pub fn push(&mut self, record: &Record<'_>, rate: u64) {
        if record.time != self.time || matches!(record.data, Data::Sample(_)) {
            self.begin_group(record.time);
        }
        match record.data {
            Data::Sample(sample) => self.push_sample(&sample, sample.weight / rate.max(1)),
            Data::Count(count) => {
                self.put(fuchsia_word(kind::COUNT, count.event.0), &[count.count])
            }
            Data::Value(value) => {
                self.put(fuchsia_word(kind::VALUE, value.event.0), &[value.value])
            }
            note => _ = note.with_note(|tag, pack| self.push_note(tag, pack)),
        }
    }

    fn push_note(&mut self, tag: u8, pack: &dyn Fn(&mut Packer<'_>)) {
        let (mut fields, mut padded) = ([0; 1024], [0; 1028]);
        let mut out = Packer::new(&mut fields);
        pack(&mut out);
        if let Some(fields) = out.finish() {
            Packer::new(&mut padded).bytes(fields);
            self.put(extension_word(kind::NOTE, tag, note_words(fields.len())), &[]);
            self.bytes.extend(padded.iter().take(4 * (note_words(fields.len()) - 1)));
        }
    }

    fn push_sample(&mut self, sample: &Sample<'_>, periods: u64) {
        let Sample { event, space, stack, .. } = *sample;
        let task = sample.task.unwrap_or(NO_TASK);
        if core::mem::replace(&mut self.task, task) != task {
            self.put(extension_word(kind::SWITCH, 0, size::ONE_VALUE), &[task]);
        }
        match sample.pc {
            Some(pc) => self.put(fuchsia_word(kind::PC, event.0), &[space, pc]),
            None => self.put(fuchsia_word(kind::TICK, event.0), &[]),
        }
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        let user = sample.privilege == Privilege::User;
        if user || sample.masked || periods != 1 {
            self.put(
                extension_word(
                    kind::DETAIL,
                    flag(user, kind::USER) | flag(sample.masked, kind::MASKED),
                    size::ONE_VALUE,
                ),
                &[periods],
            );
        }
        if stack != Default::default() {
            let frames = stack.frames.get(..MAX_ITEMS).unwrap_or(stack.frames);
            let cut = stack.cut_short || frames.len() < stack.frames.len();
            let flags = flag(cut, kind::CUT_SHORT) | flag(stack.link.is_some(), kind::LINK);
            self.put(
                extension_word(kind::STACK, flags, size::STACK + frames.len() * size::FRAME),
                &[],
            );
            self.put(stack.kernel_frames as u32, &[stack.link.unwrap_or(0)]);
            self.bytes.extend(frames.as_bytes());
        }
        let branches = sample.branches.get(..MAX_ITEMS).unwrap_or(sample.branches);
        match branches.len() {
            0 => {}
            count @ ..=MAX_FUCHSIA_BRANCHES => {
                self.put(fuchsia_word(kind::LAST_BRANCH, event.0), &[]);
                self.put(count as u32, &[space]);
            }
            count => self.put(extension_word(kind::BRANCHES, 0, 1 + count * size::BRANCH), &[]),
        }
        self.bytes.extend(branches.as_bytes());
    }
}
