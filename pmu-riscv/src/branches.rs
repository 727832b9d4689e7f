//! Control Transfer Records: Smctr and Ssctr.

use perfmon_core::record::Branch;

use crate::registers::{Access, Registers, csr};

pub(crate) mod control {
    pub const USER: u64 = 1 << 0;
    pub const SUPERVISOR: u64 = 1 << 1;
    pub const MACHINE: u64 = 1 << 2;
    /// Freezing at the overflow interrupt, and leaving out exceptions, interrupts and their returns.
    pub const ALWAYS: u64 = 1 << 12 | 0b111 << 33;
}

const FROZEN: u64 = 1 << 31;
/// What `siselect` holds for the newest record.
const NEWEST: u64 = 0x200;
/// `sctrdepth` for 64 records, which is as many as a sample holds. Each less halves them.
const DEEPEST: u64 = 2;

/// Chooses the greatest depth and returns it, or 0 if this mode cannot reach any records.
pub(crate) fn probe(registers: &impl Registers, control: u16) -> u32 {
    if !(registers.exists(csr::SCTRDEPTH) && registers.exists(csr::SISELECT)) {
        return 0;
    }
    let depth = || registers.read(csr::SCTRDEPTH) & 0b111;
    // A change of depth would spoil records that are being made.
    if registers.read(control) == 0 {
        (0..=DEEPEST).rev().find(|wanted| {
            registers.write(csr::SCTRDEPTH, *wanted);
            depth() == *wanted
        });
    }
    16 << depth()
}

#[inline]
pub(crate) fn freeze(registers: &impl Registers) {
    registers.set(csr::SCTRSTATUS, FROZEN);
}

#[inline]
pub(crate) fn forget(registers: &impl Registers) {
    registers.access(Access::ClearBranches, 0, 0);
}

/// Branches were taken meanwhile, so the old records would not join up with the new.
#[inline]
pub(crate) fn unfreeze(registers: &impl Registers) {
    forget(registers);
    registers.clear(csr::SCTRSTATUS, FROZEN);
}

/// Passes on the frozen records, newest first, as far as `wanted` or the `depth` that there is.
pub(crate) fn read(registers: &impl Registers, depth: u32, wanted: u32, each: impl FnMut(Branch)) {
    // The interrupted code may have been using it for an interrupt controller.
    let selected = registers.read(csr::SISELECT);
    let records = (0..u64::from(depth)).map_while(|index| {
        registers.write(csr::SISELECT, NEWEST + index);
        let source = registers.read(csr::SIREG);
        let is_valid = source & 1 != 0;
        is_valid.then(|| (source & !1, registers.read(csr::SIREG2), registers.read(csr::SIREG3)))
    });
    records
        .map(|(from, target, data)| Branch::new(from, target & !1, cycles(data), target & 1 != 0))
        // An end that lies in a mode which is not recorded reads as 0.
        .filter(|branch| branch.from() != 0 && branch.to() != 0)
        .take(wanted as usize)
        .for_each(each);
    registers.write(csr::SISELECT, selected);
}

fn cycles(data: u64) -> u16 {
    let (mantissa, exponent) = (data >> 16 & 0xfff, data >> 28 & 0xf);
    match exponent {
        _ if data & 1 << 15 == 0 => 0,
        0 => mantissa as u16,
        1..=4 => ((4096 + mantissa) << (exponent - 1)) as u16,
        _ => u16::MAX,
    }
}
