//! Who made the CPU and which model it is, for what CPUID does not enumerate.

use crate::registers::Registers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Other,
    Intel,
    /// With Hygon.
    Amd,
    /// With Centaur.
    Zhaoxin,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub vendor: Vendor,
    pub family: u32,
    pub model: u32,
    pub stepping: u32,
    pub virtualized: bool,
    pub efficiency_core: bool,
}

/// A leaf above the maximum answers with another leaf's data, so it is not asked.
pub(crate) fn leaf(registers: &impl Registers, leaf: u32, subleaf: u32) -> [u32; 4] {
    let [maximum, ..] = registers.cpuid(leaf & 0x8000_0000, 0);
    if leaf <= maximum { registers.cpuid(leaf, subleaf) } else { [0; 4] }
}

pub(crate) fn has(word: u32, bit: u32) -> bool {
    word >> bit & 1 != 0
}

impl Identity {
    pub const UNKNOWN: Self = Self {
        vendor: Vendor::Other,
        family: 0,
        model: 0,
        stepping: 0,
        virtualized: false,
        efficiency_core: false,
    };

    pub fn read(registers: &impl Registers) -> Self {
        let [_, first, third, second] = registers.cpuid(0, 0);
        let vendor = match [first, second, third].map(u32::to_le_bytes).as_flattened() {
            b"GenuineIntel" => Vendor::Intel,
            b"AuthenticAMD" | b"HygonGenuine" => Vendor::Amd,
            b"CentaurHauls" | b"  Shanghai  " => Vendor::Zhaoxin,
            _ => Vendor::Other,
        };
        let [signature, _, features, _] = leaf(registers, 1, 0);
        let base_family = signature >> 8 & 0xf;
        let family = base_family + if base_family == 0xf { signature >> 20 & 0xff } else { 0 };
        let model = signature >> 4 & 0xf | if family >= 6 { signature >> 12 & 0xf0 } else { 0 };
        let [core, ..] = if vendor == Vendor::Intel { leaf(registers, 0x1a, 0) } else { [0; 4] };
        Self {
            vendor,
            family,
            model,
            stepping: signature & 0xf,
            virtualized: has(features, 31),
            efficiency_core: core >> 24 == 0x20,
        }
    }

    /// The model of an Intel family 6 CPU, or else 0.
    pub fn intel_model(&self) -> u32 {
        if self.vendor == Vendor::Intel && self.family == 6 { self.model } else { 0 }
    }

    pub fn is_nehalem(&self) -> bool {
        matches!(self.intel_model(), 0x1a | 0x1e | 0x1f | 0x2e)
    }

    pub fn is_westmere(&self) -> bool {
        matches!(self.intel_model(), 0x25 | 0x2c | 0x2f)
    }

    pub fn is_sandy_bridge(&self) -> bool {
        matches!(self.intel_model(), 0x2a | 0x2d)
    }

    pub fn is_ivy_to_broadwell(&self) -> bool {
        matches!(self.intel_model(), 0x3a | 0x3e) || self.is_haswell() || self.is_broadwell()
    }

    pub fn is_haswell(&self) -> bool {
        matches!(self.intel_model(), 0x3c | 0x3f | 0x45 | 0x46)
    }

    pub fn is_broadwell(&self) -> bool {
        matches!(self.intel_model(), 0x3d | 0x47 | 0x4f | 0x56)
    }

    /// Zen's generation, with later ones as the last that is known, or 0 before Zen.
    pub fn zen(&self) -> u32 {
        match (self.family, self.model) {
            (..0x17, _) => 0,
            (0x17, 0x00..=0x2f | 0x50..=0x5f) | (0x18, _) => 1,
            (0x17, _) => 2,
            (0x19, 0x00..=0x0f | 0x20..=0x5f) => 3,
            _ => 4,
        }
    }
}
