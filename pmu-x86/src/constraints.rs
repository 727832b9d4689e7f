//! Which general counters can count a raw event. A counter that cannot count an event gives a
//! wrong number and no fault, so a rule here errs towards fewer counters.

use crate::cpu::Cpu;

pub(crate) const ANY: u64 = u32::MAX as u64;

impl Cpu {
    /// After the `Counter` field of Intel's event tables, without the events that need PEBS.
    pub(crate) fn intel_counters(&self, code: u64) -> u64 {
        let identity = &self.identity;
        let sandy_bridge = identity.is_sandy_bridge();
        let ivy_to_broadwell = identity.is_ivy_to_broadwell();
        let since_lion_cove = self.version >= 6 || self.general.present > 0xff;
        match (code & 0xff, code >> 8 & 0xff) {
            _ if identity.efficiency_core => ANY,
            (0x40..=0x43 | 0x4c | 0x4e | 0x51..=0x53 | 0x63, _)
                if identity.is_nehalem() || identity.is_westmere() =>
            {
                0b11
            }
            (0x60 | 0xb3, _) if identity.is_westmere() => 1 << 0,
            (0x48, 0x01) if sandy_bridge || ivy_to_broadwell || since_lion_cove => 1 << 2,
            (0xa3, 0x02 | 0x06) if sandy_bridge => 1 << 2,
            (0xa3, 0x08 | 0x0c) if ivy_to_broadwell => 1 << 2,
            (0xc0, 0x01) if (3..=4).contains(&self.version) && self.general.present > 0b11 => {
                1 << 1
            }
            (0xa4, 0x04 | 0x08) if self.version >= 5 => 1 << 0,
            (0x75, 0x01) if since_lion_cove => 1 << 2,
            (0xa4, 0x10) | (0xb1, 0x01) if since_lion_cove => 1 << 3,
            // Which events count above counter 3 differs by model. These do on all that is recent.
            (0x2e | 0x3c | 0xc0..=0xcb, _) if self.version >= 5 => ANY,
            _ => 0b1111,
        }
    }

    pub(crate) fn amd_counters(&self, code: u64) -> Result<u64, &'static str> {
        Ok(match (self.identity.family, code & 0xff | code >> 24 & 0xf00) {
            (0x17.., 0x003) => {
                return Err("it needs two merged counters, which the driver does not set up");
            }
            (0x15, _) if self.general.present.count_ones() < 6 => ANY,
            (0x15, 0x000..=0x01f) => 0b11_1000,
            (0x15, 0x0c0..=0x0cf) => ANY,
            (0x15, _) => 0b111,
            _ => ANY,
        })
    }
}
