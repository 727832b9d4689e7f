//! Event numbers, and whether a CPU has them.

use perfmon_core::driver::Encoding;
use perfmon_core::{Error, Event, EventConfig, EventId, Flags};

use crate::cpu::Cpu;
use crate::registers::{CYCLE_COUNTER, filter};

const SW_INCR: u64 = 0x00;
const L1D_CACHE_REFILL: u64 = 0x03;
const L1D_CACHE: u64 = 0x04;
const INST_RETIRED: u64 = 0x08;
const PC_WRITE_RETIRED: u64 = 0x0c;
const BR_MIS_PRED: u64 = 0x10;
const CPU_CYCLES: u64 = 0x11;
const CHAIN: u64 = 0x1e;
const BR_RETIRED: u64 = 0x21;
const BR_MIS_PRED_RETIRED: u64 = 0x22;

/// The common events, by Arm's names.
const COMMON_EVENTS: [(u64, &str); 64] = [
    (SW_INCR, "sw_incr"),
    (0x01, "l1i_cache_refill"),
    (0x02, "l1i_tlb_refill"),
    (L1D_CACHE_REFILL, "l1d_cache_refill"),
    (L1D_CACHE, "l1d_cache"),
    (0x05, "l1d_tlb_refill"),
    (0x06, "ld_retired"),
    (0x07, "st_retired"),
    (INST_RETIRED, "inst_retired"),
    (0x09, "exc_taken"),
    (0x0a, "exc_return"),
    (0x0b, "cid_write_retired"),
    (PC_WRITE_RETIRED, "pc_write_retired"),
    (0x0d, "br_immed_retired"),
    (0x0e, "br_return_retired"),
    (0x0f, "unaligned_ldst_retired"),
    (BR_MIS_PRED, "br_mis_pred"),
    (CPU_CYCLES, "cpu_cycles"),
    (0x12, "br_pred"),
    (0x13, "mem_access"),
    (0x14, "l1i_cache"),
    (0x15, "l1d_cache_wb"),
    (0x16, "l2d_cache"),
    (0x17, "l2d_cache_refill"),
    (0x18, "l2d_cache_wb"),
    (0x19, "bus_access"),
    (0x1a, "memory_error"),
    (0x1b, "inst_spec"),
    (0x1c, "ttbr_write_retired"),
    (0x1d, "bus_cycles"),
    (CHAIN, "chain"),
    (0x1f, "l1d_cache_allocate"),
    (0x20, "l2d_cache_allocate"),
    (BR_RETIRED, "br_retired"),
    (BR_MIS_PRED_RETIRED, "br_mis_pred_retired"),
    (0x23, "stall_frontend"),
    (0x24, "stall_backend"),
    (0x25, "l1d_tlb"),
    (0x26, "l1i_tlb"),
    (0x27, "l2i_cache"),
    (0x28, "l2i_cache_refill"),
    (0x29, "l3d_cache_allocate"),
    (0x2a, "l3d_cache_refill"),
    (0x2b, "l3d_cache"),
    (0x2c, "l3d_cache_wb"),
    (0x2d, "l2d_tlb_refill"),
    (0x2e, "l2i_tlb_refill"),
    (0x2f, "l2d_tlb"),
    (0x30, "l2i_tlb"),
    (0x31, "remote_access"),
    (0x32, "ll_cache"),
    (0x33, "ll_cache_miss"),
    (0x34, "dtlb_walk"),
    (0x35, "itlb_walk"),
    (0x36, "ll_cache_rd"),
    (0x37, "ll_cache_miss_rd"),
    (0x38, "remote_access_rd"),
    (0x39, "l1d_cache_lmiss_rd"),
    (0x3a, "op_retired"),
    (0x3b, "op_spec"),
    (0x3c, "stall"),
    (0x3d, "stall_slot_backend"),
    (0x3e, "stall_slot_frontend"),
    (0x3f, "stall_slot"),
];

/// The first PMU version with 16-bit event numbers. Those before have 10 bits.
const V3P1: u32 = 4;
/// Fuchsia numbers the events up to this one, as their code plus one.
const LAST_IN_FUCHSIA: u64 = 0x20;

/// The names that [`Event::Named`] takes. A CPU has only some of them.
pub fn event_names() -> impl Iterator<Item = &'static str> {
    let countable = COMMON_EVENTS.iter().filter(|(code, _)| *code != CHAIN);
    countable.map(|(_, name)| *name).chain(["cycle_counter"])
}

fn code_of(name: &str) -> Option<u64> {
    COMMON_EVENTS.iter().find_map(|(code, known)| known.eq_ignore_ascii_case(name).then_some(*code))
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
            Event::Instructions => INST_RETIRED,
            Event::Branches => either(BR_RETIRED, PC_WRITE_RETIRED),
            Event::BranchMisses => either(BR_MIS_PRED_RETIRED, BR_MIS_PRED),
            Event::CacheReferences => L1D_CACHE,
            Event::CacheMisses => L1D_CACHE_REFILL,
            Event::Named(name) => code_of(name).ok_or(refuse("Arm has no event of this name"))?,
            Event::Raw(code) => code,
            _ => return Err(refuse("the PMU does not count this")),
        };
        if code >> if self.version >= V3P1 { 16 } else { 10 } != 0 {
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
