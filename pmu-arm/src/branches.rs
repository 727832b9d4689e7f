//! The Branch Record Buffer Extension.

use perfmon_core::Flags;
use perfmon_core::record::Branch;

use crate::cpu::Cpu;
use crate::registers::{Register, Registers};

mod control {
    pub const LOWER_LEVEL: u64 = 1 << 0;
    pub const OWN_LEVEL: u64 = 1 << 1;
    /// Cycles, mispredictions, the virtual timestamp, and freezing when a counter overflows.
    pub const ALWAYS: u64 = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 8;
}

mod filter {
    pub const PAUSED: u64 = 1 << 7;
    pub const EVERY_BRANCH: u32 = 0x3f << 17;
    pub const BANK_SHIFT: u32 = 28;
}

const BANK_RECORDS: u32 = 32;
const HCR_E2H: u64 = 1 << 34;

/// The number of records, or 0 if there is no BRBE of a kind that this driver reads.
pub(crate) fn depth(registers: &impl Registers, debug_features: u64) -> u32 {
    if debug_features >> 52 & 0xf == 0 {
        return 0;
    }
    let id = registers.read(Register::Brbidr0) as u32;
    match (id & 0xff, id >> 8 & 0xf, id >> 12 & 0xf) {
        (records @ (8 | 16 | 32 | 64), 0, 5) => records,
        _ => 0,
    }
}

impl Cpu {
    /// Records branches at the privilege `levels`, or at none.
    #[inline(never)]
    pub(crate) fn record_branches(&mut self, registers: &impl Registers, levels: Flags) {
        let bits_if = |flag, bits| if levels.contains(flag) { bits | control::ALWAYS } else { 0 };
        let own =
            bits_if(Flags::OS, control::OWN_LEVEL) | bits_if(Flags::USER, control::LOWER_LEVEL);
        self.branch_filter = if levels.is_empty() { 0 } else { filter::EVERY_BRANCH };
        registers.write(Register::Brbfcr, u64::from(self.branch_filter) | filter::PAUSED);
        registers.isb();
        if self.at_el2 {
            // Freezing follows EL1's own register, which has another name while E2H is set.
            let host = registers.read(Register::HcrEl2) & HCR_E2H != 0;
            let guests = bits_if(Flags::USER, control::OWN_LEVEL | control::LOWER_LEVEL);
            let el1 = if host { Register::BrbcrEl12 } else { Register::BrbcrEl1 };
            registers.write(el1, guests | own & control::ALWAYS);
            registers.write(Register::BrbcrEl2, own);
        } else {
            registers.write(Register::BrbcrEl1, own);
        }
        forget(registers);
    }

    /// Lets recording go on. The overflow flags are clear, or it would freeze again at once.
    #[inline]
    pub(crate) fn unpause_branches(&self, registers: &impl Registers) {
        forget(registers);
        registers.write(Register::Brbfcr, self.branch_filter.into());
    }

    pub(crate) fn read_branches(
        &self,
        registers: &impl Registers,
        depth: u32,
        mut each: impl FnMut(Branch),
    ) {
        let mut wanted = depth;
        for index in 0..self.branch_depth {
            if wanted == 0 {
                return;
            }
            if index % BANK_RECORDS == 0 {
                let bank = u64::from(index / BANK_RECORDS) << filter::BANK_SHIFT;
                registers
                    .write(Register::Brbfcr, u64::from(self.branch_filter) | filter::PAUSED | bank);
                registers.isb();
            }
            let [info, from, to] = registers.branch_record(index % BANK_RECORDS);
            match info & 0b11 {
                0 => return,
                0b11 => each(Branch::new(from, to, cycles(info), info & 1 << 5 != 0)),
                // One end lies at a level that is not recorded.
                _ => continue,
            }
            wanted -= 1;
        }
    }
}

#[inline]
pub(crate) fn forget(registers: &impl Registers) {
    registers.isb();
    registers.invalidate_branches();
    registers.isb();
}

fn cycles(info: u64) -> u16 {
    let (mantissa, exponent) = (info >> 32 & 0xff, info >> 40 & 0x3f);
    match exponent {
        _ if info & 1 << 46 != 0 => 0,
        0 => mantissa as u16,
        1..=8 => ((256 + mantissa) << (exponent - 1)) as u16,
        _ => u16::MAX,
    }
}
