//! Event names and their codes.

use perfmon_core::driver::Encoding;
use perfmon_core::{Error, Event, EventConfig, EventId, Flags};

use crate::constraints::{ANY, needs_extra_msr};
use crate::cpu::Cpu;
use crate::cpuid::has;
use crate::identity::{AmdCore, Identity, Vendor, ZhaoxinCore, family};
use crate::registers::{FIRST_FIXED, select};

/// The events that have a name. Intel's architectural ones come first, in CPUID's order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Named {
    Cycles,
    Instructions,
    ReferenceCycles,
    CacheReferences,
    CacheMisses,
    Branches,
    BranchMisses,
    TopdownSlots,
    FrontendStalls,
    BackendStalls,
}

const NAMES: [(&str, Named); 10] = [
    ("unhalted_core_cycles", Named::Cycles),
    ("instructions_retired", Named::Instructions),
    ("unhalted_reference_cycles", Named::ReferenceCycles),
    ("llc_references", Named::CacheReferences),
    ("llc_misses", Named::CacheMisses),
    ("branch_instructions_retired", Named::Branches),
    ("branch_misses_retired", Named::BranchMisses),
    ("topdown_slots", Named::TopdownSlots),
    ("stalled_cycles_frontend", Named::FrontendStalls),
    ("stalled_cycles_backend", Named::BackendStalls),
];

const INST_RETIRED_PREC_DIST: u64 = 0x01c0;
const BR_MISP_EXEC_ANY: u64 = 0x7f89;
const ABSENT: &str = "this CPU does not have the event";

/// The names that [`Event::Named`] takes. A CPU has only some of them.
pub fn event_names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().map(|(name, _)| *name)
}

/// Begins a raw event from the number and unit mask in the vendor's tables. AMD's numbers have up
/// to 12 bits.
///
/// ```
/// use perfmon_core::Event;
/// use perfmon_pmu_x86::raw;
///
/// // Cycles in which no micro-operation is issued, which perf spells r180010e.
/// assert_eq!(raw(0x0e, 0x01).counter_mask(1).invert().event(), Event::Raw(0x180_010e));
/// ```
pub const fn raw(event: u16, unit_mask: u8) -> Raw {
    Raw(event as u64 & 0xff | (unit_mask as u64) << 8 | (event as u64 >> 8) << 32)
}

/// A raw event that is being put together. Made by [`raw`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Raw(u64);

impl Raw {
    /// Counts the cycles with at least `threshold` events, not the events.
    pub const fn counter_mask(self, threshold: u8) -> Self {
        Self(self.0 & !(0xff << 24) | (threshold as u64) << 24)
    }

    /// Counts the cycles with fewer events than the counter mask instead.
    pub const fn invert(self) -> Self {
        Self(self.0 | select::INVERT)
    }

    /// Counts only when the condition becomes true.
    pub const fn edge(self) -> Self {
        Self(self.0 | select::EDGE)
    }

    /// The event, for a [`Config`](perfmon_core::Config).
    pub const fn event(self) -> Event {
        Event::Raw(self.0)
    }
}

/// Haswell and Broadwell cannot count `INST_RETIRED.PREC_DIST` over a short period.
pub(crate) fn has_period_erratum(identity: &Identity, select: u64) -> bool {
    select & 0xffff == INST_RETIRED_PREC_DIST && (identity.is_haswell() || identity.is_broadwell())
}

impl Named {
    fn of(event: Event) -> Result<Self, &'static str> {
        Ok(match event {
            Event::Cycles => Self::Cycles,
            Event::Instructions => Self::Instructions,
            Event::CacheReferences => Self::CacheReferences,
            Event::CacheMisses => Self::CacheMisses,
            Event::Branches => Self::Branches,
            Event::BranchMisses => Self::BranchMisses,
            Event::Named(name) => NAMES
                .iter()
                .find_map(|(known, named)| known.eq_ignore_ascii_case(name).then_some(*named))
                .ok_or("x86 has no event of this name")?,
            _ => return Err("the PMU does not count this"),
        })
    }

    /// The fixed counter for it, on Intel and Zhaoxin.
    fn fixed_counter(self) -> Option<u32> {
        match self {
            Self::Instructions => Some(0),
            Self::Cycles => Some(1),
            Self::ReferenceCycles => Some(2),
            Self::TopdownSlots => Some(3),
            _ => None,
        }
    }

    fn architectural_code(self) -> Option<u64> {
        Some(match self {
            Self::Cycles => 0x003c,
            Self::Instructions => 0x00c0,
            Self::ReferenceCycles => 0x013c,
            Self::CacheReferences => 0x4f2e,
            Self::CacheMisses => 0x412e,
            Self::Branches => 0x00c4,
            Self::BranchMisses => 0x00c5,
            Self::TopdownSlots => 0x01a4,
            Self::FrontendStalls | Self::BackendStalls => return None,
        })
    }

    /// A general counter counts cycles under a code of its own, so they take the fixed counter.
    fn zhaoxin_code(self, core: ZhaoxinCore) -> Option<u64> {
        Some(match (self, core) {
            (Self::Branches, ZhaoxinCore::ZxD) => 0x0700,
            (Self::Branches, ZhaoxinCore::ZxE) => 0x0028,
            (Self::BranchMisses, ZhaoxinCore::ZxD) => 0x0709,
            (Self::BranchMisses, ZhaoxinCore::ZxE) => 0x0029,
            _ => return None,
        })
    }

    fn amd_code(self, core: AmdCore) -> Option<u64> {
        Some(match (self, core) {
            (Self::Cycles, _) => 0x76,
            (Self::Instructions, _) => 0xc0,
            (Self::ReferenceCycles, AmdCore::Zen4OrLater) => raw(0x120, 0x01).0,
            (Self::CacheReferences, AmdCore::BeforeZen) => 0x077d,
            (Self::CacheReferences, _) => 0xff60,
            (Self::CacheMisses, AmdCore::BeforeZen) => 0x077e,
            (Self::CacheMisses, _) => 0x0964,
            (Self::Branches, _) => 0xc2,
            (Self::BranchMisses, _) => 0xc3,
            (Self::FrontendStalls, AmdCore::BeforeZen) => 0xd0,
            (Self::FrontendStalls, AmdCore::Zen1) => 0x0287,
            (Self::FrontendStalls, _) => 0xa9,
            (Self::BackendStalls, AmdCore::BeforeZen) => 0xd1,
            (Self::BackendStalls, AmdCore::Zen1) => 0x0187,
            _ => return None,
        })
    }
}

impl Cpu {
    pub(crate) fn encode(&self, config: &EventConfig) -> Result<Encoding, Error> {
        let EventConfig { event, flags, .. } = *config;
        let encoded = match self.identity.vendor {
            Vendor::Amd => self.encode_amd(event),
            _ => self.encode_intel(event),
        };
        let checked = encoded.and_then(|encoding| self.branches.check(flags).map(|()| encoding));
        let mut encoding = checked.map_err(|reason| Error::Unsupported { event, reason })?;
        encoding.min_rate =
            if has_period_erratum(&self.identity, encoding.select) { 128 } else { self.min_period };
        encoding.counters &= self.owned;
        for (flag, bit) in [(Flags::OS, select::OS), (Flags::USER, select::USER)] {
            encoding.select |= if flags.contains(flag) { bit } else { 0 };
        }
        Ok(encoding)
    }

    fn encode_intel(&self, event: Event) -> Result<Encoding, &'static str> {
        if let Event::Raw(code) = event {
            if needs_extra_msr(self.identity.intel_core(), code) {
                return Err("it needs an extra MSR, which the driver does not set up");
            }
            return Ok(Encoding::new(checked(code, select::RAW)?, self.intel_counters(code)));
        }
        let named = Named::of(event)?;
        let architectural = named.architectural_code().ok_or(ABSENT)?;
        let listed = has(self.architectural, named as u32);
        let code = if self.identity.vendor == Vendor::Zhaoxin && named != Named::Instructions {
            named.zhaoxin_code(self.identity.zhaoxin_core())
        } else if named == Named::BranchMisses && !listed && self.identity.is_nehalem() {
            // Erratum AAJ80: executed mispredictions stand in for retired ones.
            Some(BR_MISP_EXEC_ANY)
        } else {
            listed.then_some(architectural)
        };
        let fixed = named.fixed_counter().filter(|fixed| has(self.fixed.present, *fixed));
        let fixed_bit = fixed.map_or(0, |fixed| 1 << (FIRST_FIXED + fixed));
        let general = match named {
            _ if code.is_none() => 0,
            // On a general counter, reference cycles tick at another rate.
            Named::ReferenceCycles if fixed.is_some() => 0,
            Named::TopdownSlots => 1 << 0,
            _ => ANY,
        };
        if fixed_bit | general == 0 {
            return Err(ABSENT);
        }
        let mut encoding = Encoding::new(code.unwrap_or(0), fixed_bit | general);
        encoding.id = match fixed {
            _ if named == Named::TopdownSlots => None,
            Some(fixed) => Some(EventId::fixed(fixed as u16 + 1)),
            None => Some(EventId::architectural(named as u16)),
        };
        Ok(encoding)
    }

    fn encode_amd(&self, event: Event) -> Result<Encoding, &'static str> {
        let extended = self.identity.family >= family::K10;
        let code = match event {
            Event::Raw(code) => {
                checked(code, select::RAW | if extended { select::AMD_EXTENDED_EVENT } else { 0 })?
            }
            _ => Named::of(event)?.amd_code(self.identity.amd_core()).ok_or(ABSENT)?,
        };
        Ok(Encoding::new(code, self.amd_counters(code)?))
    }
}

fn checked(code: u64, allowed: u64) -> Result<u64, &'static str> {
    if code & !allowed == 0 {
        Ok(code)
    } else {
        Err("a raw code has only event, umask, edge, invert and cmask")
    }
}
