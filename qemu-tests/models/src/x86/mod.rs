//! Intel's and AMD's counters, their interrupt and their last-branch records.

pub mod chips;
mod msrs;
mod state;

use core::cell::RefCell;

use chips::{Chip, Lbr};
use perfmon_pmu_x86::registers::Registers;
use state::LBR_FROZEN;
pub use state::{FIXED, State};

use crate::{Hook, Model, Taken, mask, other_events};

pub struct X86Model {
    pub chip: Chip,
    pub state: RefCell<State>,
    hook: Hook,
}

impl X86Model {
    pub fn new(chip: Chip) -> Self {
        Self { chip, state: RefCell::new(State::at_reset(&chip)), hook: Hook::default() }
    }

    fn decode(&self, msr: u32) -> msrs::Msr {
        self.hook.access();
        self.chip
            .decode(msr)
            .unwrap_or_else(|| panic!("#GP: {} has no MSR {msr:#x}", self.chip.name))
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
