//! Which general counters can count a raw event. A counter that cannot count an event gives a
//! wrong number and no fault, so a rule here errs towards fewer counters.

use crate::cpu::Cpu;
use crate::identity::{IntelCore, family};

pub(crate) const ANY: u64 = u32::MAX as u64;

// Intel's event numbers. A unit mask chooses among the events of one number.
const LONGEST_LAT_CACHE: u64 = 0x2e;
const CPU_CLK_UNHALTED: u64 = 0x3c;
const L1D_PEND_MISS: u64 = 0x48;
const OFFCORE_REQUESTS_OUTSTANDING: u64 = 0x60;
const INST_DECODED: u64 = 0x75;
const CYCLE_ACTIVITY: u64 = 0xa3;
const TOPDOWN: u64 = 0xa4;
const UOPS_EXECUTED: u64 = 0xb1;
const SNOOPQ_REQUESTS_OUTSTANDING: u64 = 0xb3;
const INST_RETIRED: u64 = 0xc0;

// AMD's.
const RETIRED_SSE_AVX_FLOPS: u64 = 0x003;

/// Whether another MSR says what the event counts. It would count whatever that was left at.
pub(crate) fn needs_extra_msr(core: IntelCore, code: u64) -> bool {
    use IntelCore::{GoldenCove, Nehalem, SandyBridge, Skylake, Small};
    matches!(
        (code & 0xffff, core),
        // Offcore and snoop responses.
        (0x01b7 | 0x01bb, Nehalem | SandyBridge | Skylake)
            | (0x012a | 0x012b, GoldenCove)
            | (0x01b7 | 0x02b7 | 0x0127 | 0x0227, Small)
            // Loads above a latency.
            | (0x100b, Nehalem)
            | (0x01cd, SandyBridge | Skylake | GoldenCove)
            | (0x05d0, Small)
            // The front end.
            | (0x01c6, Skylake | GoldenCove)
            | (0x02c6 | 0x03c6 | 0x40ad | 0x04c2, GoldenCove)
    )
}

impl Cpu {
    /// After the `Counter` field of Intel's event tables, without the events that need PEBS.
    pub(crate) fn intel_counters(&self, code: u64) -> u64 {
        let identity = &self.identity;
        let sandy_bridge = identity.is_sandy_bridge();
        let ivy_to_broadwell = identity.is_ivy_to_broadwell();
        let since_lion_cove = self.version >= 6 || self.general.present > 0xff;
        match (code & 0xff, code >> 8 & 0xff) {
            _ if identity.efficiency_core => ANY,
            // The events of the L1 data cache.
            (0x40..=0x43 | 0x4c | 0x4e | 0x51..=0x53 | 0x63, _)
                if identity.is_nehalem() || identity.is_westmere() =>
            {
                0b11
            }
            (OFFCORE_REQUESTS_OUTSTANDING | SNOOPQ_REQUESTS_OUTSTANDING, _)
                if identity.is_westmere() =>
            {
                1 << 0
            }
            (L1D_PEND_MISS, 0x01) if sandy_bridge || ivy_to_broadwell || since_lion_cove => 1 << 2,
            (CYCLE_ACTIVITY, 0x02 | 0x06) if sandy_bridge => 1 << 2,
            (CYCLE_ACTIVITY, 0x08 | 0x0c) if ivy_to_broadwell => 1 << 2,
            (INST_RETIRED, 0x01)
                if (3..=4).contains(&self.version) && self.general.present > 0b11 =>
            {
                1 << 1
            }
            (TOPDOWN, 0x04 | 0x08) if self.version >= 5 => 1 << 0,
            (INST_DECODED, 0x01) if since_lion_cove => 1 << 2,
            (TOPDOWN, 0x10) | (UOPS_EXECUTED, 0x01) if since_lion_cove => 1 << 3,
            // Which events count above counter 3 differs by model. These do on all that is recent.
            (LONGEST_LAT_CACHE | CPU_CLK_UNHALTED | INST_RETIRED..=0xcb, _)
                if self.version >= 5 =>
            {
                ANY
            }
            _ => 0b1111,
        }
    }

    pub(crate) fn amd_counters(&self, code: u64) -> Result<u64, &'static str> {
        match (self.identity.family, code & 0xff | code >> 24 & 0xf00) {
            (family::ZEN_1_AND_2.., RETIRED_SSE_AVX_FLOPS) => {
                Err("it needs two merged counters, which the driver does not set up")
            }
            (family::BULLDOZER, event) if self.general.present.count_ones() >= 6 => {
                bulldozer_counters(event, (code >> 8) as u8)
            }
            _ => Ok(ANY),
        }
    }
}

fn bulldozer_counters(event: u64, unit_mask: u8) -> Result<u64, &'static str> {
    let several_units = unit_mask.count_ones() > 1;
    Ok(match event {
        _ if event & 0xff >= 0xe0 => return Err("only the northbridge's counters count it"),
        0x031 if several_units => return Err("it takes one bit of its unit mask at a time"),
        // The floating-point unit's events.
        0x000 if unit_mask & 0x0f != 0 && unit_mask & 0xf0 != 0 => 1 << 3,
        0x004 if several_units => 1 << 3,
        RETIRED_SSE_AVX_FLOPS | 0x00b | 0x00d => 1 << 3,
        0x000..=0x01f | 0x1c0 => 0b11_1000,
        // Those of the load-store unit, of fetching and decoding, and of retirement.
        0x02d => 1 << 3,
        0x02e => 1 << 3 | 1 << 0,
        0x08f | 0x187 | 0x188 => 1 << 0,
        0x0c0..=0x0cf => ANY,
        _ => 0b111,
    })
}
