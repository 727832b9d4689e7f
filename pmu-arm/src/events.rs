//! Event numbers, and whether a CPU has them.

use perfmon_core::driver::Encoding;
use perfmon_core::{Error, Event, EventConfig, EventId, Flags};

use crate::cpu::Cpu;
use crate::registers::{CYCLE_COUNTER, filter};

/// The common events, from 0x00 on. One string takes half the room of a table of strings.
const NAMES: &str = "sw_incr l1i_cache_refill l1i_tlb_refill l1d_cache_refill l1d_cache \
    l1d_tlb_refill ld_retired st_retired inst_retired exc_taken exc_return cid_write_retired \
    pc_write_retired br_immed_retired br_return_retired unaligned_ldst_retired br_mis_pred \
    cpu_cycles br_pred mem_access l1i_cache l1d_cache_wb l2d_cache l2d_cache_refill l2d_cache_wb \
    bus_access memory_error inst_spec ttbr_write_retired bus_cycles chain l1d_cache_allocate \
    l2d_cache_allocate br_retired br_mis_pred_retired stall_frontend stall_backend l1d_tlb l1i_tlb \
    l2i_cache l2i_cache_refill l3d_cache_allocate l3d_cache_refill l3d_cache l3d_cache_wb \
    l2d_tlb_refill l2i_tlb_refill l2d_tlb l2i_tlb remote_access ll_cache ll_cache_miss dtlb_walk \
    itlb_walk ll_cache_rd ll_cache_miss_rd remote_access_rd l1d_cache_lmiss_rd op_retired op_spec \
    stall stall_slot_backend stall_slot_frontend stall_slot";

const SW_INCR: u64 = 0x00;
const CPU_CYCLES: u64 = 0x11;
const CHAIN: u64 = 0x1e;
/// Fuchsia numbers the events up to this one, as their code plus one.
const LAST_IN_FUCHSIA: u64 = 0x20;

/// The names that [`Event::Named`] takes. A CPU has only some of them.
pub fn event_names() -> impl Iterator<Item = &'static str> {
    NAMES.split(' ').filter(|name| *name != "chain").chain(["cycle_counter"])
}

fn code_of(name: &str) -> Option<u64> {
    let mut names = NAMES.as_bytes().split(|byte| *byte == b' ');
    names.position(|known| known.eq_ignore_ascii_case(name.as_bytes())).map(|code| code as u64)
}

impl Cpu {
    /// Whether PMCEID lists `code`. It says nothing of other codes, which are taken on trust.
    fn has_event(&self, code: u64) -> bool {
        let bit = code & 0x1f | (code & 0x4000) >> 9;
        let [low, high] = self.listed_events;
        code & !0x403f != 0 || (if code & 0x20 == 0 { low } else { high }) >> bit & 1 != 0
    }

    fn filter(&self, flags: Flags) -> u64 {
        let unless = |flag, bits| if flags.contains(flag) { 0 } else { bits };
        if self.at_el2 {
            unless(Flags::USER, filter::NOT_EL0 | filter::NOT_EL1)
                | filter::EL2 ^ unless(Flags::OS, filter::EL2)
        } else {
            unless(Flags::USER, filter::NOT_EL0) | unless(Flags::OS, filter::NOT_EL1)
        }
    }

    #[inline(always)]
    pub(crate) fn encode(&self, config: &EventConfig) -> Result<Encoding, Error> {
        let EventConfig { event, flags, .. } = *config;
        let refuse = |reason| Error::Unsupported { event, reason };
        let either = |first, second| if self.has_event(first) { first } else { second };
        let cycles = match event {
            Event::Named(name) => name.eq_ignore_ascii_case("cycle_counter"),
            _ => matches!(event, Event::Cycles),
        };
        let code = match event {
            _ if cycles => CPU_CYCLES,
            Event::Instructions => 0x08,
            Event::Branches => either(0x21, 0x0c),
            Event::BranchMisses => either(0x22, 0x10),
            Event::CacheReferences => 0x04,
            Event::CacheMisses => 0x03,
            Event::Named(name) => code_of(name).ok_or(refuse("Arm has no event of this name"))?,
            Event::Raw(code) => code,
            _ => return Err(refuse("the PMU does not count this")),
        };
        if code >> if self.version >= 4 { 16 } else { 10 } != 0 {
            return Err(refuse("the number is too large for this PMU's event field"));
        }
        if code == CHAIN {
            return Err(refuse("counters need no chaining: every total has 64 bits"));
        }
        if flags.contains(Flags::LAST_BRANCH) && self.branch_depth == 0 {
            return Err(refuse("this CPU has no BRBE, or the driver is not allowed to use it"));
        }
        let cycle_counter = 1 << CYCLE_COUNTER;
        let counters = match (cycles, self.has_event(code)) {
            (true, true) => u64::MAX,
            (true, false) => cycle_counter,
            (false, _) if self.event_counters == 0 => {
                return Err(refuse("this PMU counts only cycles"));
            }
            (false, true) => !cycle_counter,
            (false, false) => return Err(refuse("this CPU does not implement the event")),
        };
        let mut encoding =
            Encoding::new(code | self.filter(flags), counters & u64::from(self.owned));
        encoding.id = match code {
            _ if cycles => Some(EventId::fixed(1)),
            ..=LAST_IN_FUCHSIA => Some(EventId::architectural(code as u16 + 1)),
            _ => None,
        };
        // At a rate of 1 the return from the interrupt would itself overflow the counter.
        encoding.min_rate = if code == SW_INCR { 1 } else { 2 };
        Ok(encoding)
    }
}
