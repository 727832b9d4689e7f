//! The model's branch record buffer.

use super::{ArmModel, State};
use crate::Taken;

const PAUSED: u64 = 1 << 7;
const FREEZE: u64 = 1 << 8;

impl ArmModel {
    /// Recording pauses for as long as an overflow is flagged, by the control of its counter. That
    /// of the cycle counter does not pause it.
    pub(super) fn freeze_branches(&self, state: &mut State) {
        let upper = u64::MAX << (state.effective.mdcr & 0x1f) & crate::mask(31);
        let overflowed = state.overflowed & !(1 << super::CYCLES);
        let frozen =
            |control: u64, counters: u64| control & FREEZE != 0 && overflowed & counters != 0;
        if frozen(state.effective.brbcr_el1, !upper) || frozen(state.effective.brbcr_el2, upper) {
            state.effective.brbfcr |= PAUSED;
            state.written.brbfcr |= PAUSED;
        }
    }

    pub(super) fn record_branch(&self, state: &mut State, taken: Taken) {
        let controls = state.effective;
        let own = if self.core.at_el2 { controls.brbcr_el2 } else { controls.brbcr_el1 };
        let at_level = match (taken.user, self.core.host_extensions) {
            (true, false) => controls.brbcr_el1 & 1,
            (true, true) => own & 1,
            (false, _) => own >> 1 & 1,
        };
        if at_level == 0 || controls.brbfcr & PAUSED != 0 || controls.brbfcr >> 16 & 0x7f != 0x7e {
            return;
        }
        assert_ne!(own >> 5 & 1, 0, "BRBCR needs a valid timestamp source");
        // Cycles and mispredictions have to be asked for at both levels.
        let asked = |bit: u32| (own & controls.brbcr_el1) >> bit & 1 != 0;
        let cycles = u64::from(taken.cycles);
        let exponent = u64::from((cycles >> 7).checked_ilog2().unwrap_or(0));
        let mantissa = cycles >> exponent.saturating_sub(1) & 0xff;
        let timing = if asked(3) { exponent << 40 | mantissa << 32 } else { 1 << 46 };
        state.records.rotate_right(1);
        state.records[0] =
            [0b11 | u64::from(taken.mispredicted && asked(4)) << 5 | timing, taken.from, taken.to];
    }

    pub(super) fn read_record(&self, index: u32) -> [u64; 3] {
        let state = self.state.borrow();
        assert!(index < 32, "undefined instruction: branch record {index}");
        assert_ne!(state.effective.brbfcr & PAUSED, 0, "records are read while they move");
        let index = index as usize + 32 * (state.effective.brbfcr as usize >> 28 & 1);
        if index < self.core.branch_records { state.records[index] } else { [0; 3] }
    }
}
