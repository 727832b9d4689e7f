//! The model's registers, and what their values mean.

use super::chips::{Chip, Lbr, Phase};
use crate::mask;

/// The index of the first fixed counter.
pub const FIXED: usize = 32;
const MASKED: u32 = 1 << 16;
pub(super) const LBR_FROZEN: u64 = 1 << 58;
const COUNTERS_FROZEN: u64 = 1 << 59;

/// The registers, open to tests.
#[derive(Clone)]
pub struct State {
    pub selects: [u64; FIXED],
    pub counters: [u64; 48],
    pub fixed_control: u64,
    pub status: u64,
    pub control: u64,
    pub debug_control: u64,
    pub apic_entry: u32,
    pub lbr_filter: u64,
    pub lbr_control: u64,
    pub lbr_top: usize,
    /// FROM, TO and INFO.
    pub lbr: [[u64; 3]; 32],
    pub pending_nmis: u32,
    pub clock: u64,
    /// The state of the PMU when the entry was last unmasked.
    pub unmasked_when: Option<Phase>,
    /// Status bits that no write clears.
    pub stuck: u64,
    pub(super) counted_instructions: u64,
}

impl State {
    pub(super) fn at_reset(chip: &Chip) -> Self {
        Self {
            selects: [0; FIXED],
            counters: [0; 48],
            fixed_control: 0,
            status: 0,
            control: if chip.has_global_registers() { chip.general.into() } else { 0 },
            debug_control: 0,
            apic_entry: MASKED,
            lbr_filter: 0,
            lbr_control: 0,
            lbr_top: 0,
            lbr: [[0; 3]; 32],
            pending_nmis: 0,
            clock: 1,
            unmasked_when: None,
            stuck: 0,
            counted_instructions: 0,
        }
    }

    /// A counter's event, and its user, ring 0 and interrupt bits, if it is enabled locally.
    pub(super) fn programming(&self, chip: &Chip, index: usize) -> Option<(u64, [bool; 3])> {
        if let Some(fixed) = index.checked_sub(FIXED) {
            let field = self.fixed_control >> (4 * fixed);
            let event = *[0xc0, 0x3c].get(fixed).unwrap_or(&0);
            return (field & 3 != 0).then_some((event, [1, 0, 3].map(|bit| field >> bit & 1 != 0)));
        }
        let select = self.selects[index];
        let event = match select & 0xf_0000_ffff {
            0x76 if chip.is_amd() => 0x3c,
            0x3c if chip.is_amd() => 0,
            event => event,
        };
        // Family 15h counts cycles on the first three counters only.
        let able = !(chip.family == 0x15 && event == 0x3c && index > 2);
        (select >> 22 & 1 != 0 && able)
            .then_some((event, [16, 17, 20].map(|bit| select >> bit & 1 != 0)))
    }

    pub(super) fn is_running(&self, chip: &Chip, index: usize) -> bool {
        let globally = !chip.has_global_registers()
            || self.control >> index & 1 != 0 && self.status & COUNTERS_FROZEN == 0;
        globally && self.programming(chip, index).is_some()
    }

    pub(super) fn interrupt(&mut self, chip: &Chip) {
        let by_status = chip.is_amd() || chip.version >= 4;
        match (self.debug_control >> 11 & 1 != 0, by_status) {
            (true, true) => self.status |= LBR_FROZEN,
            (true, false) => self.debug_control &= !1,
            _ => {}
        }
        match (self.debug_control >> 12 & 1 != 0, by_status) {
            (true, true) => self.status |= COUNTERS_FROZEN,
            (true, false) => self.control = 0,
            _ => {}
        }
        if self.apic_entry == 0x400 {
            self.pending_nmis += 1;
            self.apic_entry |= if chip.unmask.is_some() { MASKED } else { 0 };
        }
    }

    pub(super) fn write_apic_entry(&mut self, chip: &Chip, value: u32) {
        if core::mem::replace(&mut self.apic_entry, value) & !value & MASKED != 0 {
            let flagged = self.status & mask(48) != 0 || !chip.has_global_registers();
            let running = (0..48).any(|index| self.is_running(chip, index));
            self.unmasked_when = Some(match (flagged, running) {
                (true, _) => Phase::Flagged,
                (false, false) => Phase::ClearedAndPaused,
                (false, true) => Phase::Running,
            });
        }
    }

    pub(super) fn records(&self, chip: &Chip, user: bool) -> bool {
        let suppressed =
            self.lbr_filter >> u32::from(user) & 1 != 0 || self.lbr_filter & 0x1fc != 0;
        self.status & LBR_FROZEN == 0
            && match chip.lbr {
                Lbr::None => false,
                Lbr::Legacy { .. } => self.debug_control & 1 != 0 && !suppressed,
                Lbr::Amd { .. } => self.lbr_control >> 6 & 1 != 0 && !suppressed,
                Lbr::Architectural => {
                    self.lbr_control & 0x7f_0001 == 0x7f_0001
                        && self.lbr_control >> (1 + u32::from(user)) & 1 != 0
                }
            }
    }

    /// Adds an entry as the newest.
    pub fn push_record(&mut self, chip: &Chip, entry: [u64; 3]) {
        if let Lbr::Legacy { depth, .. } = chip.lbr {
            self.lbr_top = (self.lbr_top + 1) % depth as usize;
        } else {
            self.lbr.rotate_right(1);
        }
        self.lbr[self.lbr_top] = entry;
    }
}
