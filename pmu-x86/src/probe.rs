//! Finds out what one core's PMU is. Cores of a hybrid CPU differ.

use perfmon_core::Error;

use crate::branches::Branches;
use crate::cpu::{Bank, Cpu, MAX_UNGROUPED, Unmask};
use crate::identity::{Identity, Vendor, has, leaf};
use crate::registers::{FIRST_FIXED, Registers, msr};

/// The fixed control has four bits for each.
const MAX_FIXED: u32 = 16;

fn first(count: u32) -> u32 {
    u32::MAX.checked_shr(u32::BITS.saturating_sub(count)).unwrap_or(0)
}

impl Cpu {
    pub(crate) fn probe(
        registers: &impl Registers,
        reserved: u64,
        readable: Option<fn(u32) -> bool>,
    ) -> Result<Self, Error> {
        let identity = Identity::read(registers);
        let mut cpu = Self { identity, min_period: 2, ..Self::IDLE };
        let capabilities = match identity.vendor {
            Vendor::Intel | Vendor::Zhaoxin => cpu.probe_intel(registers)?,
            Vendor::Amd if identity.family >= 6 => cpu.probe_amd(registers),
            _ => return Err(Error::NoPmu { reason: "the driver does not know this CPU's vendor" }),
        };
        let present = u64::from(cpu.fixed.present) << FIRST_FIXED | u64::from(cpu.general.present);
        let drivable = if cpu.status_msr == 0 { (1 << MAX_UNGROUPED) - 1 } else { u64::MAX };
        // The microcode's TSX workaround corrupts counter 3.
        let corrupted = identity.vendor == Vendor::Intel && has(leaf(registers, 7, 0)[3], 13);
        cpu.owned = present & drivable & !reserved & !(u64::from(corrupted) << 3);
        cpu.shared = present & reserved != 0;
        if cpu.owned == 0 {
            return Err(Error::NoPmu { reason: "it has no counter that is not reserved" });
        }
        if !cpu.counters_hold_values(registers) {
            return Err(Error::NoPmu {
                reason: "CPUID shows counters, but they hold no value, as under an emulator",
            });
        }
        cpu.x2apic = registers.read_msr(msr::APIC_BASE) >> 10 & 1 != 0;
        cpu.branches = Branches::probe(registers, &identity, cpu.version, capabilities, readable);
        Ok(cpu)
    }

    /// Returns `PERF_CAPABILITIES`, if there is one.
    fn probe_intel(&mut self, registers: &impl Registers) -> Result<Option<u64>, Error> {
        let Identity { vendor, family, model, stepping, virtualized, efficiency_core } =
            self.identity;
        let [eax, absent, fixed_bitmap, edx] = leaf(registers, 0xa, 0);
        let (version, width) = (eax & 0xff, eax >> 16 & 0xff);
        if version == 0 || !(32..=64).contains(&width) {
            return Err(Error::NoPmu {
                reason: "CPUID shows none; an emulator or hypervisor may hide it",
            });
        }
        let (mut general, mut fixed) = (
            first(eax >> 8 & 0xff),
            match version {
                1 => 0,
                // Early Core 2 and Atom report too few.
                2..=4 if vendor == Vendor::Intel && !virtualized => first((edx & 0x1f).max(3)),
                2..=4 => first(edx & 0x1f),
                _ => first(edx & 0x1f) | fixed_bitmap,
            },
        );
        // On a hybrid CPU, leaf 0xA shows only what all cores share.
        let [subleaves, _, _, features] = leaf(registers, 7, 0);
        let per_core = subleaves >= 1
            && has(leaf(registers, 7, 1)[0], 8)
            && has(leaf(registers, 0x23, 0)[0], 1);
        let alder_or_raptor_lake =
            matches!(self.identity.intel_model(), 0x97 | 0x9a | 0xb7 | 0xba | 0xbf);
        if per_core {
            [general, fixed, ..] = leaf(registers, 0x23, 1);
        } else if alder_or_raptor_lake
            && has(features, 15)
            && leaf(registers, 0x1a, 0)[0] >> 24 == 0x40
        {
            (general, fixed) = ((general << 2 | 0b11) & first(8), (fixed << 1 | 1) & first(4));
        }

        let capabilities = vendor == Vendor::Intel && has(leaf(registers, 1, 0)[2], 15);
        let capabilities = capabilities.then(|| registers.read_msr(msr::PERF_CAPABILITIES));
        let full_width = capabilities.is_some_and(|bits| bits >> 13 & 1 != 0);
        let (counter_msr, fixed_msr);
        (self.select_msr, counter_msr, fixed_msr, self.stride) = match version {
            6.. => (msr::V6_PERFEVTSEL, msr::V6_PMC, msr::V6_FIXED_CTR, 4),
            _ if full_width => (msr::PERFEVTSEL, msr::FULL_WIDTH_PMC, msr::FIXED_CTR, 1),
            _ => (msr::PERFEVTSEL, msr::PMC, msr::FIXED_CTR, 1),
        };
        let fixed_width =
            Some(edx >> 5 & 0xff).filter(|bits| (32..=64).contains(bits)).unwrap_or(width);
        self.general = Bank { present: general, width, counter_msr };
        self.fixed = Bank {
            present: fixed & first(MAX_FIXED),
            width: if fixed == 0 { 0 } else { fixed_width },
            counter_msr: fixed_msr,
        };
        self.version = version;
        self.narrow_writes = counter_msr == msr::PMC;
        self.status_msr = if version >= 2 { msr::GLOBAL_STATUS } else { 0 };
        self.architectural = !absent & first(eax >> 24);
        self.clears_when_enabled =
            vendor == Vendor::Zhaoxin && (family, model) == (6, 0xf) && stepping >= 0xe;
        if self.identity.is_nehalem() || self.identity.is_haswell() {
            self.min_period = 32;
        }
        self.unmask = match self.identity.intel_model() {
            _ if vendor == Vendor::Zhaoxin || version == 1 => Unmask::OnEntry,
            // All before Haswell, Atom up to Goldmont Plus, and Xeon Phi.
            0x01..=0x3a
            | 0x3e
            | 0x4a
            | 0x4c
            | 0x4d
            | 0x57
            | 0x5a
            | 0x5c
            | 0x5f
            | 0x75
            | 0x7a
            | 0x85 => Unmask::OnEntry,
            // Tremont.
            0x86 | 0x8a | 0x96 | 0x9c => Unmask::AfterResuming,
            0xaf | 0xb6 | 0xbe | 0xdd => Unmask::BeforeResuming,
            _ if efficiency_core => Unmask::BeforeResuming,
            _ => Unmask::AfterResuming,
        };
        Ok(capabilities)
    }

    fn probe_amd(&mut self, registers: &impl Registers) -> Option<u64> {
        let core_extensions = has(leaf(registers, 0x8000_0001, 0)[2], 23);
        let [features, sizes, ..] = leaf(registers, 0x8000_0022, 0);
        let (mut counters, counter_msr);
        (counters, self.select_msr, counter_msr, self.stride) = match core_extensions {
            true => (6, msr::AMD_SELECT, msr::AMD_COUNTER, 2),
            false => (4, msr::AMD_LEGACY_SELECT, msr::AMD_LEGACY_COUNTER, 1),
        };
        if core_extensions && has(features, 0) {
            (self.version, self.status_msr, counters) = (2, msr::AMD_GLOBAL_STATUS, sizes & 0xf);
        } else {
            // The hardware does not mask the entry, but some hypervisors do.
            self.unmask = Unmask::OnEntry;
        }
        self.general = Bank { present: first(counters), width: 48, counter_msr };
        None
    }
}
