//! Event names and their codes.

use perfmon_core::driver::Encoding;
use perfmon_core::{Error, Event, EventConfig, EventId, Flags};

use crate::constraints::ANY;
use crate::cpu::Cpu;
use crate::identity::{Identity, Vendor, has};
use crate::registers::{FIRST_FIXED, select};

/// Intel's architectural events in CPUID's order, each with its code and its fixed counter.
const ARCHITECTURAL: [(&str, u64, Option<u32>); 8] = [
    ("unhalted_core_cycles", 0x003c, Some(1)),
    ("instructions_retired", 0x00c0, Some(0)),
    ("unhalted_reference_cycles", 0x013c, Some(2)),
    ("llc_references", 0x4f2e, None),
    ("llc_misses", 0x412e, None),
    ("branch_instructions_retired", 0x00c4, None),
    ("branch_misses_retired", 0x00c5, None),
    ("topdown_slots", 0x01a4, Some(3)),
];
const STALLS: [&str; 2] = ["stalled_cycles_frontend", "stalled_cycles_backend"];
const ABSENT: &str = "this CPU does not have the event";

/// The names that [`Event::Named`] takes. A CPU has only some of them.
pub fn event_names() -> impl Iterator<Item = &'static str> {
    ARCHITECTURAL.iter().map(|(name, ..)| *name).chain(STALLS)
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
    select & 0xffff == 0x01c0 && (identity.is_haswell() || identity.is_broadwell())
}

/// The position of `event` among [`event_names`].
fn position(event: Event) -> Result<usize, &'static str> {
    Ok(match event {
        Event::Cycles => 0,
        Event::Instructions => 1,
        Event::CacheReferences => 3,
        Event::CacheMisses => 4,
        Event::Branches => 5,
        Event::BranchMisses => 6,
        Event::Named(name) => event_names()
            .position(|known| known.eq_ignore_ascii_case(name))
            .ok_or("x86 has no event of this name")?,
        _ => return Err("the PMU does not count this"),
    })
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
            return Ok(Encoding::new(checked(code, select::RAW)?, self.intel_counters(code)));
        }
        let index = position(event)?;
        let (_, code, fixed) = *ARCHITECTURAL.get(index).ok_or(ABSENT)?;
        let listed = has(self.architectural, index as u32);
        let Identity { vendor, family, model, .. } = self.identity;
        let code = match (vendor, index) {
            (Vendor::Zhaoxin, 2..) => match (family, model, index) {
                (7, 0x3b, 5) => Some(0x0028),
                (7, 0x3b, 6) => Some(0x0029),
                (7, 0x1b, 5) => Some(0x0700),
                (7, 0x1b, 6) => Some(0x0709),
                _ => None,
            },
            // A general counter counts Zhaoxin's cycles under another code.
            (Vendor::Zhaoxin, 0) => None,
            // Erratum AAJ80: executed mispredictions stand in for retired ones.
            (_, 6) if !listed && self.identity.is_nehalem() => Some(0x7f89),
            _ => listed.then_some(code),
        };
        let fixed = fixed.filter(|fixed| has(self.fixed.present, *fixed));
        let fixed_bit = fixed.map_or(0, |fixed| 1 << (FIRST_FIXED + fixed));
        // On a general counter, reference cycles tick at another rate.
        let general = if code.is_none() || index == 2 && fixed.is_some() {
            0
        } else if index == 7 {
            1
        } else {
            ANY
        };
        if fixed_bit | general == 0 {
            return Err(ABSENT);
        }
        let mut encoding = Encoding::new(code.unwrap_or(0), fixed_bit | general);
        encoding.id = match fixed {
            _ if index == 7 => None,
            Some(fixed) => Some(EventId::fixed(fixed as u16 + 1)),
            None => Some(EventId::architectural(index as u16)),
        };
        Ok(encoding)
    }

    fn encode_amd(&self, event: Event) -> Result<Encoding, &'static str> {
        let (zen, family) = (self.identity.zen(), self.identity.family);
        let code = match event {
            Event::Raw(code) => checked(
                code,
                select::RAW | if family >= 0x10 { select::AMD_EXTENDED_EVENT } else { 0 },
            )?,
            named => match (position(named)?, zen) {
                (0, _) => 0x76,
                (1, _) => 0xc0,
                (2, 4) => raw(0x120, 0x01).0,
                (3, 0) => 0x077d,
                (3, _) => 0xff60,
                (4, 0) => 0x077e,
                (4, _) => 0x0964,
                (5, _) => 0xc2,
                (6, _) => 0xc3,
                (8, 0) => 0xd0,
                (8, 1) => 0x0287,
                (8, _) => 0xa9,
                (9, 0) => 0xd1,
                (9, 1) => 0x0187,
                _ => return Err(ABSENT),
            },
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
