//! Events, as SBI numbers them. A device tree's `pmu` node uses the same numbers.

use perfmon_core::Event;

use crate::registers::{counters, event};

pub(crate) const CYCLES: u32 = 1;
pub(crate) const INSTRUCTIONS: u32 = 2;
const CACHE_REFERENCES: u32 = 3;
const CACHE_MISSES: u32 = 4;
const BRANCHES: u32 = 5;
const BRANCH_MISSES: u32 = 6;

/// The general events that follow the portable ones. A table of strings would take three times the
/// room in a kernel.
const GENERAL_EVENTS: &str = "bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles";

/// perf's names for each cache's accesses and misses: of reads, of writes and of prefetches.
macro_rules! cache_events {
    ($($cache:literal)*) => {
        concat!($(
            $cache, "-loads ", $cache, "-load-misses ",
            $cache, "-stores ", $cache, "-store-misses ",
            $cache, "-prefetches ", $cache, "-prefetch-misses ",
        )*)
    };
}
const CACHE_EVENTS: &str =
    cache_events!("l1-dcache" "l1-icache" "llc" "dtlb" "itlb" "branch" "node");
const EVENTS_OF_A_CACHE: u32 = 6;
const CACHE_TYPE: u32 = 1 << 16;

/// The names that [`Event::Named`] takes, in any letter case. A hart has only some of them.
pub fn event_names() -> impl Iterator<Item = &'static str> {
    named().map(|(name, _)| name)
}

fn named() -> impl Iterator<Item = (&'static str, u32)> {
    let cache = |n: u32| CACHE_TYPE | (n / EVENTS_OF_A_CACHE) << 3 | (n % EVENTS_OF_A_CACHE);
    (GENERAL_EVENTS.split_ascii_whitespace().zip(BRANCH_MISSES + 1..u32::MAX))
        .chain(CACHE_EVENTS.split_ascii_whitespace().zip((0..u32::MAX).map(cache)))
}

/// An event, in the terms that both firmware and a table of codes know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    /// SBI's `event_idx`.
    Index(u32),
    /// The core's own value for `mhpmevent`.
    Raw(u64),
}

impl Selector {
    pub(crate) fn of(wanted: Event) -> Result<Self, &'static str> {
        Ok(Self::Index(match wanted {
            Event::Cycles => CYCLES,
            Event::Instructions => INSTRUCTIONS,
            Event::CacheReferences => CACHE_REFERENCES,
            Event::CacheMisses => CACHE_MISSES,
            Event::Branches => BRANCHES,
            Event::BranchMisses => BRANCH_MISSES,
            Event::Named(name) => {
                let found = named().find(|(known, _)| known.eq_ignore_ascii_case(name));
                found.ok_or("SBI has no event of this name")?.1
            }
            Event::Raw(code @ 1..=event::CODE) => return Ok(Self::Raw(code)),
            Event::Raw(_) => return Err("a raw code is not 0, and has at most 56 bits"),
            _ => return Err("the PMU does not count this"),
        }))
    }

    /// The bit of the fixed counter that counts it, if one does.
    pub(crate) fn fixed_counter(self) -> u32 {
        match self {
            Self::Index(CYCLES) => counters::CYCLE,
            Self::Index(INSTRUCTIONS) => counters::INSTRET,
            _ => 0,
        }
    }
}
