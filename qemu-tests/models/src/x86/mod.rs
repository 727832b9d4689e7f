//! Intel's and AMD's counters, their interrupt and their last-branch records.

pub mod chips;
mod msrs;

use core::cell::RefCell;

use chips::{Chip, Lbr, Phase};
use perfmon_pmu_x86::registers::Registers;

use crate::{Hook, Model, Taken, mask, other_events};

/// The index of the first fixed counter.
pub const FIXED: usize = 32;
const MASKED: u32 = 1 << 16;
const LBR_FROZEN: u64 = 1 << 58;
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
    counted_instructions: u64,
}

pub struct X86Model {
    pub chip: Chip,
    pub state: RefCell<State>,
    hook: Hook,
}

impl X86Model {
    pub fn new(chip: Chip) -> Self {
        let state = State {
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
        };
        Self { chip, state: RefCell::new(state), hook: Hook::default() }
    }

    fn decode(&self, msr: u32) -> msrs::Msr {
        self.hook.access();
        self.chip
            .decode(msr)
            .unwrap_or_else(|| panic!("#GP: {} has no MSR {msr:#x}", self.chip.name))
    }
}

impl State {
    /// A counter's event, and its user, ring 0 and interrupt bits, if it is enabled locally.
    fn programming(&self, chip: &Chip, index: usize) -> Option<(u64, [bool; 3])> {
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

    fn is_running(&self, chip: &Chip, index: usize) -> bool {
        let globally = !chip.has_global_registers()
            || self.control >> index & 1 != 0 && self.status & COUNTERS_FROZEN == 0;
        globally && self.programming(chip, index).is_some()
    }

    fn interrupt(&mut self, chip: &Chip) {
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

    fn write_apic_entry(&mut self, chip: &Chip, value: u32) {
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

    fn records(&self, chip: &Chip, user: bool) -> bool {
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

impl Model for X86Model {
    fn retire(&self, instructions: u64, user: bool) {
        let (chip, state) = (&self.chip, &mut *self.state.borrow_mut());
        state.clock += instructions;
        let mut interrupts = 0;
        for index in 0..48 {
            let running = state.programming(chip, index).filter(|_| state.is_running(chip, index));
            let Some((event, [_, _, interrupt])) =
                running.filter(|(_, [in_user, in_os, _])| if user { *in_user } else { *in_os })
            else {
                continue;
            };
            let each = match event {
                0xc0 | 0x01c0 => 1,
                0x3c => 2,
                other => other_events(other),
            };
            state.counted_instructions += if event == 0xc0 { instructions } else { 0 };
            let sum = state.counters[index] + each * instructions;
            state.counters[index] = sum & mask(chip.width);
            if sum > mask(chip.width) {
                state.status |= u64::from(chip.has_global_registers()) << index;
                interrupts += u32::from(interrupt);
            }
        }
        (0..interrupts).for_each(|_| state.interrupt(chip));
    }

    fn branch(&self, Taken { from, to, cycles, mispredicted, user }: Taken) {
        let (chip, state) = (&self.chip, &mut *self.state.borrow_mut());
        if !state.records(chip, user) {
            return;
        }
        let (flag, cycles) = (u64::from(mispredicted) << 63, u64::from(cycles));
        let entry = match chip.lbr {
            Lbr::Legacy { format: 0, .. } => [from & mask(32) | to << 32, 0, 0],
            Lbr::Legacy { format: 1 | 2, .. } => [from, to, 0],
            Lbr::Legacy { format: 3, .. } => [from & mask(63) | flag, to, 0],
            // Bit 62 says that the branch was in a transaction.
            Lbr::Legacy { format: 4, .. } => [from & mask(61) | (cycles & 1) << 62 | flag, to, 0],
            Lbr::Legacy { format: 6, .. } => {
                [from & mask(63) | flag, to & mask(48) | cycles << 48, 0]
            }
            Lbr::Amd { .. } => [from & mask(58) | flag, to & mask(58) | 1 << 63, 0],
            Lbr::Architectural => [from, to, flag | 1 << 60 | 2 << 56 | cycles],
            _ => [from, to, flag | cycles],
        };
        state.push_record(chip, entry);
    }

    fn take_interrupt(&self) -> bool {
        let pending = &mut self.state.borrow_mut().pending_nmis;
        core::mem::replace(pending, pending.saturating_sub(1)) != 0
    }

    fn counted_instructions(&self) -> u64 {
        self.state.borrow().counted_instructions
    }

    fn soil(&self) {
        let (chip, state) = (&self.chip, &mut *self.state.borrow_mut());
        let present = u64::from(chip.fixed) << FIXED | u64::from(chip.general);
        for index in (0..48).filter(|index| present >> index & 1 != 0) {
            state.counters[index] = mask(chip.width) - 5000;
            match index.checked_sub(FIXED) {
                Some(fixed) => state.fixed_control |= 0xb << (4 * fixed),
                None => state.selects[index] = 0x53_00c4,
            }
        }
        if chip.has_global_registers() {
            (state.control, state.status) = (present, present);
        }
        if chip.is_intel() && chip.version >= 2 {
            state.debug_control = 1 << 12 | u64::from(chip.lbr != Lbr::Architectural);
        }
        if (chip.is_amd() || chip.version >= 4) && chip.lbr != Lbr::None {
            state.status |= LBR_FROZEN;
        }
        let filters = !matches!(chip.lbr, Lbr::Legacy { select: false, .. });
        (state.lbr, state.lbr_filter) =
            ([[0x8bad_0000_0bad_f00d; 3]; 32], if filters { 0x1ff } else { 0 });
    }

    fn is_quiet(&self) -> bool {
        let state = self.state.borrow();
        state.status & mask(48) == 0
            && (0..48).all(|index| state.programming(&self.chip, index).is_none())
    }

    fn hook(&self) -> &Hook {
        &self.hook
    }
}

impl Registers for &X86Model {
    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        self.chip.cpuid(leaf, subleaf)
    }

    fn read_msr(&self, msr: u32) -> u64 {
        let msr = self.decode(msr);
        self.state.borrow().read(&self.chip, msr)
    }

    fn write_msr(&self, msr: u32, value: u64) {
        let msr = self.decode(msr);
        let state = &mut *self.state.borrow_mut();
        state.write(&self.chip, msr, value);
        state.status |= state.stuck;
    }

    fn read_pmc(&self, index: u32) -> u64 {
        self.hook.access();
        let (present, first, number) = match index.checked_sub(1 << 30) {
            Some(fixed) => (self.chip.fixed, FIXED, fixed),
            None => (self.chip.general, 0, index),
        };
        assert!(number < 32 && present >> number & 1 != 0, "#GP: RDPMC of {index:#x}");
        self.state.borrow().counters[first + number as usize]
    }

    fn write_xapic(&self, offset: usize, value: u32) {
        self.hook.access();
        assert!(offset == 0x340 && !self.chip.x2apic, "no APIC register is at offset {offset:#x}");
        self.state.borrow_mut().write_apic_entry(&self.chip, value);
    }

    fn timestamp(&self) -> u64 {
        self.state.borrow().clock
    }
}
