//! Who made the CPU and which model it is, for what CPUID does not enumerate.

use crate::cpuid::{self, Feature, core_type, leaf};
use crate::intel;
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

/// AMD's families.
pub(crate) mod family {
    pub const K7: u32 = 6;
    pub const K10: u32 = 0x10;
    pub const BULLDOZER: u32 = 0x15;
    pub const ZEN_1_AND_2: u32 = 0x17;
    pub const HYGON_DHYANA: u32 = 0x18;
    pub const ZEN_3_AND_4: u32 = 0x19;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AmdCore {
    BeforeZen,
    Zen1,
    Zen2,
    Zen3,
    Zen4OrLater,
}

/// Each lasts until the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IntelCore {
    /// With the first Atoms, and other vendors' cores.
    BeforeNehalem,
    Nehalem,
    SandyBridge,
    Skylake,
    GoldenCove,
    /// Atom from Silvermont on, efficiency cores and Xeon Phi.
    Small,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ZhaoxinCore {
    ZxC,
    ZxD,
    ZxE,
    Other,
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
        let [_, first, third, second] = registers.cpuid(leaf::VENDOR, 0);
        let vendor = match [first, second, third].map(u32::to_le_bytes).as_flattened() {
            b"GenuineIntel" => Vendor::Intel,
            b"AuthenticAMD" | b"HygonGenuine" => Vendor::Amd,
            b"CentaurHauls" | b"  Shanghai  " => Vendor::Zhaoxin,
            _ => Vendor::Other,
        };
        let [signature, ..] = cpuid::read(registers, leaf::SIGNATURE, 0);
        let base_family = signature >> 8 & 0xf;
        let family = base_family + if base_family == 0xf { signature >> 20 & 0xff } else { 0 };
        let model = signature >> 4 & 0xf | if family >= 6 { signature >> 12 & 0xf0 } else { 0 };
        Self {
            vendor,
            family,
            model,
            stepping: signature & 0xf,
            virtualized: Feature::HYPERVISOR.is_present(registers),
            efficiency_core: vendor == Vendor::Intel
                && core_type(registers) == core_type::EFFICIENCY,
        }
    }

    /// The model of an Intel family 6 CPU, or else 0.
    pub fn intel_model(&self) -> u32 {
        if self.vendor == Vendor::Intel && self.family == 6 { self.model } else { 0 }
    }

    pub fn is_nehalem(&self) -> bool {
        matches!(
            self.intel_model(),
            intel::NEHALEM_EP | intel::NEHALEM | intel::HAVENDALE | intel::NEHALEM_EX
        )
    }

    pub fn is_westmere(&self) -> bool {
        matches!(self.intel_model(), intel::WESTMERE | intel::WESTMERE_EP | intel::WESTMERE_EX)
    }

    pub fn is_sandy_bridge(&self) -> bool {
        matches!(self.intel_model(), intel::SANDY_BRIDGE | intel::SANDY_BRIDGE_SERVER)
    }

    pub fn is_ivy_to_broadwell(&self) -> bool {
        matches!(self.intel_model(), intel::IVY_BRIDGE | intel::IVY_BRIDGE_SERVER)
            || self.is_haswell()
            || self.is_broadwell()
    }

    pub fn is_haswell(&self) -> bool {
        matches!(
            self.intel_model(),
            intel::HASWELL | intel::HASWELL_SERVER | intel::HASWELL_MOBILE | intel::CRYSTAL_WELL
        )
    }

    pub fn is_broadwell(&self) -> bool {
        matches!(
            self.intel_model(),
            intel::BROADWELL | intel::BROADWELL_H | intel::BROADWELL_SERVER | intel::BROADWELL_DE
        )
    }

    pub fn is_xeon_phi(&self) -> bool {
        matches!(self.intel_model(), intel::KNIGHTS_LANDING | intel::KNIGHTS_MILL)
    }

    /// It goes by the model, because a hypervisor hides the PMU's version and the core's type.
    pub fn intel_core(&self) -> IntelCore {
        use intel::*;
        match self.intel_model() {
            _ if self.vendor != Vendor::Intel => IntelCore::BeforeNehalem,
            _ if self.efficiency_core || self.is_xeon_phi() => IntelCore::Small,
            _ if self.is_nehalem() || self.is_westmere() => IntelCore::Nehalem,
            _ if self.is_sandy_bridge() || self.is_ivy_to_broadwell() => IntelCore::SandyBridge,
            PENTIUM_PRO..=CEDARVIEW => IntelCore::BeforeNehalem,
            BAY_TRAIL | MERRIFIELD | AVOTON | MOOREFIELD | CHERRY_TRAIL | LIGHTNING_MOUNTAIN
            | APOLLO_LAKE | DENVERTON | GEMINI_LAKE | SNOW_RIDGE | ELKHART_LAKE | JASPER_LAKE
            | ALDER_LAKE_N | SIERRA_FOREST | GRAND_RIDGE | CLEARWATER_FOREST => IntelCore::Small,
            SKYLAKE_MOBILE | SKYLAKE | SKYLAKE_SERVER | KABY_LAKE_MOBILE | KABY_LAKE
            | COMET_LAKE | COMET_LAKE_MOBILE | CANNON_LAKE | ICE_LAKE_SERVER | ICE_LAKE_DE
            | ICE_LAKE | ICE_LAKE_MOBILE | TIGER_LAKE_MOBILE | TIGER_LAKE | ROCKET_LAKE
            | LAKEFIELD => IntelCore::Skylake,
            _ => IntelCore::GoldenCove,
        }
    }

    pub fn amd_core(&self) -> AmdCore {
        match (self.family, self.model) {
            (..family::ZEN_1_AND_2, _) => AmdCore::BeforeZen,
            (family::ZEN_1_AND_2, 0x00..=0x2f | 0x50..=0x5f) => AmdCore::Zen1,
            (family::HYGON_DHYANA, _) => AmdCore::Zen1,
            (family::ZEN_1_AND_2, _) => AmdCore::Zen2,
            (family::ZEN_3_AND_4, 0x00..=0x0f | 0x20..=0x5f) => AmdCore::Zen3,
            _ => AmdCore::Zen4OrLater,
        }
    }

    pub fn zhaoxin_core(&self) -> ZhaoxinCore {
        match (self.vendor, self.family, self.model) {
            (Vendor::Zhaoxin, 6, 0x0f) if self.stepping >= 0xe => ZhaoxinCore::ZxC,
            (Vendor::Zhaoxin, 7, 0x1b) => ZhaoxinCore::ZxD,
            (Vendor::Zhaoxin, 7, 0x3b) => ZhaoxinCore::ZxE,
            _ => ZhaoxinCore::Other,
        }
    }
}
