//! Finds out what one core's PMU is. Cores of a hybrid CPU differ.

use perfmon_core::Error;

use crate::branches::Branches;
use crate::cpu::{Bank, Cpu, MAX_UNGROUPED, Unmask};
use crate::cpuid::{self, Feature, core_type, leaf};
use crate::identity::{Identity, Vendor, ZhaoxinCore, family};
use crate::intel;
use crate::registers::{FIRST_FIXED, Registers, msr};

/// The fixed control has four bits for each.
const MAX_FIXED: u32 = 16;
/// The counter that the microcode's TSX workaround corrupts, unless no transaction ever runs.
const TSX_COUNTER: u32 = 3;
/// In `APIC_BASE`.
const X2APIC_ENABLED: u64 = 1 << 10;
/// In `PERF_CAPABILITIES`.
const FULL_WIDTH_WRITES: u64 = 1 << 13;

fn first(count: u32) -> u32 {
    u32::MAX.checked_shr(u32::BITS.saturating_sub(count)).unwrap_or(0)
}

impl Cpu {
    /// Fills in an idle state.
    pub(crate) fn probe(
        &mut self,
        registers: &impl Registers,
        reserved: u64,
        readable: Option<fn(u32) -> bool>,
    ) -> Result<(), Error> {
        let identity = Identity::read(registers);
        (self.identity, self.min_period) = (identity, 2);
        let capabilities = match identity.vendor {
            Vendor::Intel | Vendor::Zhaoxin => self.probe_intel(registers)?,
            Vendor::Amd if identity.family >= family::K7 => self.probe_amd(registers),
            _ => return Err(Error::NoPmu { reason: "the driver does not know this CPU's vendor" }),
        };
        let present =
            u64::from(self.fixed.present) << FIRST_FIXED | u64::from(self.general.present);
        let drivable = if self.status_msr == 0 { (1 << MAX_UNGROUPED) - 1 } else { u64::MAX };
        let corrupted = identity.vendor == Vendor::Intel
            && Feature::TSX_FORCE_ABORT.is_present(registers)
            && !Feature::RTM_ALWAYS_ABORT.is_present(registers);
        self.owned = present & drivable & !reserved & !(u64::from(corrupted) << TSX_COUNTER);
        self.shared = present & reserved != 0;
        if self.owned == 0 {
            return Err(Error::NoPmu { reason: "it has no counter that is not reserved" });
        }
        if !self.counters_hold_values(registers) {
            return Err(Error::NoPmu {
                reason: "CPUID shows counters, but they hold no value, as under an emulator",
            });
        }
        self.x2apic = registers.read_msr(msr::APIC_BASE) & X2APIC_ENABLED != 0;
        self.branches = Branches::probe(registers, &identity, self.version, capabilities, readable);
        Ok(())
    }

    /// Returns `PERF_CAPABILITIES`, if there is one.
    fn probe_intel(&mut self, registers: &impl Registers) -> Result<Option<u64>, Error> {
        let Identity { vendor, virtualized, efficiency_core, .. } = self.identity;
        let [eax, absent, fixed_bitmap, edx] = cpuid::read(registers, leaf::PERFMON, 0);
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
        // On a hybrid CPU, the first perfmon leaf shows only what all cores share.
        let [subleaves, ..] = cpuid::read(registers, leaf::EXTENDED_FEATURES, 0);
        let per_core = subleaves >= 1
            && Feature::PERFMON_EXTENDED.is_present(registers)
            && Feature::COUNTER_SUBLEAF.is_present(registers);
        let alder_or_raptor_lake = matches!(
            self.identity.intel_model(),
            intel::ALDER_LAKE
                | intel::ALDER_LAKE_MOBILE
                | intel::RAPTOR_LAKE
                | intel::RAPTOR_LAKE_P
                | intel::RAPTOR_LAKE_S
        );
        if per_core {
            [general, fixed, ..] = cpuid::read(registers, leaf::PERFMON_EXTENDED, 1);
        } else if alder_or_raptor_lake
            && Feature::HYBRID.is_present(registers)
            && core_type(registers) == core_type::PERFORMANCE
        {
            (general, fixed) = ((general << 2 | 0b11) & first(8), (fixed << 1 | 1) & first(4));
        }

        let capabilities =
            vendor == Vendor::Intel && Feature::PERF_CAPABILITIES.is_present(registers);
        let capabilities = capabilities.then(|| registers.read_msr(msr::PERF_CAPABILITIES));
        let full_width = capabilities.is_some_and(|bits| bits & FULL_WIDTH_WRITES != 0);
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
        self.clears_when_enabled = self.identity.zhaoxin_core() == ZhaoxinCore::ZxC;
        if self.identity.is_nehalem() || self.identity.is_haswell() {
            self.min_period = 32;
        }
        self.unmask = match self.identity.intel_model() {
            _ if vendor == Vendor::Zhaoxin || version == 1 => Unmask::OnEntry,
            // All before Haswell, Atom up to Goldmont Plus, and Xeon Phi.
            intel::PENTIUM_PRO..=intel::IVY_BRIDGE
            | intel::IVY_BRIDGE_SERVER
            | intel::MERRIFIELD
            | intel::CHERRY_TRAIL
            | intel::AVOTON
            | intel::KNIGHTS_LANDING
            | intel::MOOREFIELD
            | intel::APOLLO_LAKE
            | intel::DENVERTON
            | intel::LIGHTNING_MOUNTAIN
            | intel::GEMINI_LAKE
            | intel::KNIGHTS_MILL => Unmask::OnEntry,
            // Tremont.
            intel::SNOW_RIDGE | intel::LAKEFIELD | intel::ELKHART_LAKE | intel::JASPER_LAKE => {
                Unmask::AfterResuming
            }
            intel::SIERRA_FOREST
            | intel::GRAND_RIDGE
            | intel::ALDER_LAKE_N
            | intel::CLEARWATER_FOREST => Unmask::BeforeResuming,
            _ if efficiency_core => Unmask::BeforeResuming,
            _ => Unmask::AfterResuming,
        };
        // Any number of events can pass between two traps, and a masked entry drops the interrupt.
        if virtualized && self.unmask == Unmask::AfterResuming {
            self.unmask = Unmask::BeforeResuming;
        }
        Ok(capabilities)
    }

    fn probe_amd(&mut self, registers: &impl Registers) -> Option<u64> {
        let core_extensions = Feature::AMD_CORE_COUNTERS.is_present(registers);
        let [_, sizes, ..] = cpuid::read(registers, leaf::AMD_PERFMON, 0);
        let (mut counters, counter_msr);
        (counters, self.select_msr, counter_msr, self.stride) = match core_extensions {
            true => (6, msr::AMD_SELECT, msr::AMD_COUNTER, 2),
            false => (4, msr::AMD_LEGACY_SELECT, msr::AMD_LEGACY_COUNTER, 1),
        };
        if core_extensions && Feature::AMD_PERFMON_V2.is_present(registers) {
            (self.version, self.status_msr, counters) = (2, msr::AMD_GLOBAL_STATUS, sizes & 0xf);
        }
        // The hardware does not mask the entry, but some versions of KVM do.
        self.unmask = Unmask::BeforeResuming;
        self.general = Bank { present: first(counters), width: 48, counter_msr };
        None
    }
}
