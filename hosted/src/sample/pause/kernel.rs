//! The kernel's file, and whether the guest runs what it holds.

use std::rc::Rc;

use hashbrown::HashSet;

use super::memory::Memory;
use crate::arch::Cpu;
use crate::symbols::Binary;
use crate::text::percent;

/// Code is compared in pieces of this size.
const PIECE_BYTES: u64 = 64;
/// A kernel may patch a few bytes of its own code, while another build differs in most.
const BYTES_PER_PATCH: usize = 4;
const TOLERATED_PERCENT: f64 = 5.0;
/// With fewer samples, all may be of the firmware.
const LEAST_SAMPLES: u64 = 200;

pub struct Kernel {
    pub file: Rc<Binary>,
    pub load_bias: u64,
    equal_pieces: HashSet<u64>,
    /// Samples of privileged code, by what the file has at their address.
    equal: u64,
    different: u64,
    outside: u64,
}

impl Kernel {
    pub fn new(file: Binary, load_bias: u64) -> Self {
        let (equal_pieces, equal, different, outside) = Default::default();
        Self { file: Rc::new(file), load_bias, equal_pieces, equal, different, outside }
    }

    /// Whether `cpu` is running this file's code.
    pub fn is_run_by(&mut self, cpu: &Cpu, memory: &mut Memory<'_>) -> bool {
        let is_equal = self.compare(cpu.pc, memory);
        let count = match is_equal {
            Some(true) => &mut self.equal,
            Some(false) => &mut self.different,
            None => &mut self.outside,
        };
        *count += u64::from(!cpu.is_user);
        is_equal == Some(true) && self.file.is_64_bit() == (cpu.word_size == 8)
    }

    fn compare(&mut self, pc: u64, memory: &mut Memory<'_>) -> Option<bool> {
        let piece = pc - pc % PIECE_BYTES;
        if self.equal_pieces.contains(&piece) {
            return Some(true);
        }
        let linked = pc.wrapping_sub(self.load_bias);
        let section = &self.file.code_section_at(linked)?.range;
        let before = (pc - piece).min(linked - section.start);
        let len = before + (PIECE_BYTES - (pc - piece)).min(section.end - linked);
        let ours = self.file.code(linked - before..linked - before + len)?;
        let theirs = memory.bytes(pc - before, len)?;
        let differences = ours.iter().zip(theirs).filter(|(ours, theirs)| ours != theirs).count();
        let is_equal = differences * BYTES_PER_PATCH <= ours.len();
        self.equal_pieces.extend(is_equal.then_some(piece));
        Some(is_equal)
    }

    /// How the file differs from what has run, if it does.
    pub fn mismatch(&self) -> Option<String> {
        let different = percent(self.different, self.equal + self.different);
        if different >= TOLERATED_PERCENT {
            return Some(format!(
                "{different:.0}% of the samples at its addresses found other code"
            ));
        }
        (self.equal == 0 && self.outside >= LEAST_SAMPLES)
            .then(|| "no sample of privileged code was at one of its addresses".into())
    }
}
