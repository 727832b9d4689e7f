//! Last-branch records: Intel's legacy and architectural ones, and AMD's LbrExtV2.

use perfmon_core::Flags;
use perfmon_core::record::Branch;

use crate::cpuid::{self, Feature, has, leaf};
use crate::identity::{Identity, Vendor};
use crate::intel;
use crate::registers::{Registers, debugctl, msr, update_msr};

const LEGACY_SELECT: u32 = 0x1c8;
const LEGACY_TOS: u32 = 0x1c9;
const LEGACY_INFO: u32 = 0xdc0;
const ARCH_CONTROL: u32 = 0x14ce;
const ARCH_DEPTH: u32 = 0x14cf;
const ARCH_INFO: u32 = 0x1200;
const ARCH_FROM: u32 = 0x1500;
const ARCH_TO: u32 = 0x1600;
const AMD_FROM: u32 = 0xc001_0300;
const AMD_TO: u32 = 0xc001_0301;
const AMD_SELECT: u32 = 0xc000_010e;
const AMD_CONFIG: u32 = 0xc000_010f;
const AMD_ENABLE: u64 = 1 << 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    None,
    Legacy,
    Architectural,
    Amd,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Branches {
    pub kind: Kind,
    pub depth: u32,
    from_msr: u32,
    to_msr: u32,
    /// The legacy format, or the architectural records' CPUID EBX.
    format: u32,
    /// The hardware can leave out a privilege level.
    filters: bool,
    pub recording: bool,
    /// Recording has to be stopped, or started again, by the handler.
    pub stop_by_hand: bool,
    pub restart_by_hand: bool,
}

struct LegacyLayout {
    depth: u32,
    from_msr: u32,
    to_msr: u32,
    filters: bool,
}

impl LegacyLayout {
    /// At the addresses that Core 2 introduced.
    fn core_2(depth: u32) -> Self {
        Self { depth, from_msr: 0x40, to_msr: 0x60, filters: true }
    }

    /// At the addresses that Nehalem introduced.
    fn nehalem(depth: u32) -> Self {
        Self { depth, from_msr: 0x680, to_msr: 0x6c0, filters: true }
    }
}

/// The legacy formats of `PERF_CAPABILITIES`.
mod format {
    pub const MASK: u32 = 0x3f;
    pub const PACKED_32_BIT: u32 = 0;
    pub const FLAGS: u32 = 3;
    pub const FLAGS_AND_TSX: u32 = 4;
    pub const INFO: u32 = 5;
    pub const FLAGS_AND_CYCLES: u32 = 6;
    pub const INFO_WITHOUT_TSX: u32 = 7;
}

/// Bits of EBX in the architectural records' CPUID leaf.
const FILTERS_BY_LEVEL: u32 = 0;
const FILTERS_BY_TYPE: u32 = 1;

/// No CPUID bit tells.
fn legacy_layout(identity: &Identity) -> Option<LegacyLayout> {
    Some(match identity.intel_model() {
        intel::MEROM | intel::MEROM_CELERON | intel::PENRYN | intel::DUNNINGTON => {
            LegacyLayout { filters: false, ..LegacyLayout::core_2(4) }
        }
        intel::BONNELL if identity.stepping >= 10 => {
            LegacyLayout { filters: false, ..LegacyLayout::core_2(8) }
        }
        intel::LINCROFT | intel::PENWELL | intel::CLOVERVIEW | intel::CEDARVIEW => {
            LegacyLayout { filters: false, ..LegacyLayout::core_2(8) }
        }
        intel::BAY_TRAIL
        | intel::MERRIFIELD
        | intel::CHERRY_TRAIL
        | intel::AVOTON
        | intel::MOOREFIELD => LegacyLayout::core_2(8),
        intel::KNIGHTS_LANDING | intel::KNIGHTS_MILL => LegacyLayout::nehalem(8),
        intel::NEHALEM_EP | intel::NEHALEM | intel::NEHALEM_EX => LegacyLayout::nehalem(16),
        _ if identity.is_westmere() || identity.is_sandy_bridge() => LegacyLayout::nehalem(16),
        _ if identity.is_ivy_to_broadwell() => LegacyLayout::nehalem(16),
        intel::SKYLAKE_MOBILE
        | intel::SKYLAKE
        | intel::SKYLAKE_SERVER
        | intel::KABY_LAKE_MOBILE
        | intel::KABY_LAKE
        | intel::COMET_LAKE
        | intel::COMET_LAKE_MOBILE
        | intel::ICE_LAKE_SERVER
        | intel::ICE_LAKE_DE
        | intel::ICE_LAKE
        | intel::ICE_LAKE_MOBILE
        | intel::TIGER_LAKE_MOBILE
        | intel::TIGER_LAKE
        | intel::ROCKET_LAKE
        | intel::APOLLO_LAKE
        | intel::DENVERTON
        | intel::GEMINI_LAKE
        | intel::SNOW_RIDGE
        | intel::ELKHART_LAKE
        | intel::JASPER_LAKE => LegacyLayout::nehalem(32),
        _ => return None,
    })
}

/// `value` without the flags in its top `flags` bits.
fn address(value: u64, flags: u32) -> u64 {
    ((value << flags) as i64 >> flags) as u64
}

impl Branches {
    pub const NONE: Self = Self {
        kind: Kind::None,
        depth: 0,
        from_msr: 0,
        to_msr: 0,
        format: 0,
        filters: false,
        recording: false,
        stop_by_hand: false,
        restart_by_hand: false,
    };

    pub fn probe(
        registers: &impl Registers,
        identity: &Identity,
        version: u32,
        capabilities: Option<u64>,
        readable: Option<fn(u32) -> bool>,
    ) -> Self {
        let found = match identity.vendor {
            Vendor::Amd if version == 2 => Self::probe_amd(registers),
            Vendor::Intel if version < 2 => None,
            Vendor::Intel if Feature::ARCH_LBR.is_present(registers) => {
                Self::probe_architectural(registers)
            }
            Vendor::Intel => {
                legacy_layout(identity).zip(capabilities).and_then(|(layout, capabilities)| {
                    let LegacyLayout { depth, from_msr, to_msr, filters } = layout;
                    // Xeon Phi reports format 1 and has format 3.
                    let format = if identity.is_xeon_phi() {
                        format::FLAGS
                    } else {
                        capabilities as u32 & format::MASK
                    };
                    // Before version 4, freezing turns recording off.
                    let legacy = Self {
                        kind: Kind::Legacy,
                        depth,
                        from_msr,
                        to_msr,
                        format,
                        filters,
                        restart_by_hand: version < 4,
                        ..Self::NONE
                    };
                    // A hypervisor says "none" with format 0.
                    (format <= format::INFO_WITHOUT_TSX
                        && (format != format::PACKED_32_BIT || !identity.virtualized))
                        .then_some(legacy)
                })
            }
            _ => None,
        };
        // A hypervisor may show the model and still fault on its registers.
        let usable = |found: &Self| {
            !identity.virtualized || readable.is_some_and(|readable| readable(found.from_msr))
        };
        found.filter(|found| found.depth != 0 && usable(found)).unwrap_or(Self::NONE)
    }

    fn probe_architectural(registers: &impl Registers) -> Option<Self> {
        let [depths, format, ..] = cpuid::read(registers, leaf::ARCH_LBR, 0);
        let depth = 8 * ((depths & 0xff).checked_ilog2()? + 1);
        Some(Self {
            kind: Kind::Architectural,
            depth,
            from_msr: ARCH_FROM,
            to_msr: ARCH_TO,
            format,
            filters: has(format, FILTERS_BY_LEVEL),
            ..Self::NONE
        })
    }

    fn probe_amd(registers: &impl Registers) -> Option<Self> {
        let [_, sizes, ..] = cpuid::read(registers, leaf::AMD_PERFMON, 0);
        let (depth, by_hand) = (sizes >> 4 & 0x3f, !Feature::AMD_LBR_FREEZE.is_present(registers));
        let amd = Self {
            kind: Kind::Amd,
            depth,
            from_msr: AMD_FROM,
            to_msr: AMD_TO,
            filters: true,
            ..Self::NONE
        };
        Feature::AMD_LBR_V2.is_present(registers).then_some(Self {
            stop_by_hand: by_hand,
            restart_by_hand: by_hand,
            ..amd
        })
    }

    pub fn check(&self, flags: Flags) -> Result<(), &'static str> {
        match self.kind {
            _ if !flags.contains(Flags::LAST_BRANCH) => Ok(()),
            Kind::None => Err("this CPU has no last-branch records, or a hypervisor may hide them"),
            _ if self.filters || flags.contains(Flags::OS | Flags::USER) => Ok(()),
            _ => Err("this CPU cannot record the branches of one privilege level alone"),
        }
    }

    /// Records the branches at the privilege `levels`, from a clean start.
    pub fn start(&mut self, registers: &impl Registers, levels: Flags) {
        self.stop(registers);
        self.forget(registers);
        let recorded =
            u64::from(levels.contains(Flags::OS)) | u64::from(levels.contains(Flags::USER)) << 1;
        match self.kind {
            Kind::Legacy if self.filters => registers.write_msr(LEGACY_SELECT, !recorded & 0b11),
            Kind::Amd => registers.write_msr(AMD_SELECT, !recorded & 0b11),
            _ => {}
        }
        if !self.stop_by_hand {
            update_msr(registers, msr::DEBUGCTL, 0, debugctl::FREEZE_LBR);
        }
        if self.kind == Kind::Architectural {
            let every_type = if has(self.format, FILTERS_BY_TYPE) { 0x7f << 16 } else { 0 };
            registers.write_msr(
                ARCH_CONTROL,
                1 | every_type | if self.filters { recorded << 1 } else { 0 },
            );
        }
        self.switch(registers, true);
        self.recording = true;
    }

    pub fn stop(&mut self, registers: &impl Registers) {
        self.recording = false;
        self.switch(registers, false);
        if self.kind == Kind::Architectural {
            registers.write_msr(ARCH_CONTROL, 0);
        }
        if !self.stop_by_hand {
            update_msr(registers, msr::DEBUGCTL, debugctl::FREEZE_LBR, 0);
        }
    }

    #[inline]
    pub fn switch(&self, registers: &impl Registers, on: bool) {
        let (msr, bit) = match self.kind {
            Kind::Legacy => (msr::DEBUGCTL, debugctl::LBR),
            Kind::Amd => (AMD_CONFIG, AMD_ENABLE),
            _ => return,
        };
        update_msr(registers, msr, bit, if on { bit } else { 0 });
    }

    pub fn forget(&self, registers: &impl Registers) {
        match self.kind {
            Kind::Architectural => registers.write_msr(ARCH_DEPTH, self.depth.into()),
            // Each vendor's mark of an empty entry is enough.
            Kind::Amd => (0..self.depth).for_each(|index| {
                registers.write_msr(entry(self.to_msr, index.wrapping_mul(2)), 0)
            }),
            _ => (0..self.depth)
                .for_each(|index| registers.write_msr(entry(self.from_msr, index), 0)),
        }
    }

    pub fn read(&self, registers: &impl Registers, wanted: u32, each: impl FnMut(Branch)) {
        let newest =
            if self.kind == Kind::Legacy { registers.read_msr(LEGACY_TOS) as u32 } else { 0 };
        let entries = (0..self.depth).map_while(|age| match self.kind {
            Kind::Legacy => self
                .legacy(registers, newest.wrapping_sub(age) & self.depth.wrapping_sub(1))
                .map(Some),
            Kind::Architectural => self.architectural(registers, age).map(Some),
            _ => Some(self.amd(registers, age)),
        });
        entries.flatten().take(wanted as usize).for_each(each);
    }

    /// `None` ends the list.
    #[inline]
    fn legacy(&self, registers: &impl Registers, index: u32) -> Option<Branch> {
        let from =
            Some(registers.read_msr(entry(self.from_msr, index))).filter(|from| *from != 0)?;
        if self.format == format::PACKED_32_BIT {
            return Some(Branch::new(from & 0xffff_ffff, from >> 32, 0, false));
        }
        let (to, flagged) = (registers.read_msr(entry(self.to_msr, index)), from >> 63 != 0);
        Some(match self.format {
            format::FLAGS => Branch::new(address(from, 1), to, 0, flagged),
            format::FLAGS_AND_TSX => Branch::new(address(from, 3), to, 0, flagged),
            format::FLAGS_AND_CYCLES => {
                Branch::new(address(from, 1), address(to, 16), (to >> 48) as u16, flagged)
            }
            format::INFO | format::INFO_WITHOUT_TSX => {
                let info = registers.read_msr(entry(LEGACY_INFO, index));
                Branch::new(from, to, info as u16, info >> 63 != 0)
            }
            _ => Branch::new(from, to, 0, false),
        })
    }

    #[inline]
    fn architectural(&self, registers: &impl Registers, age: u32) -> Option<Branch> {
        let from = Some(registers.read_msr(entry(self.from_msr, age))).filter(|from| *from != 0)?;
        let (to, info) = (
            registers.read_msr(entry(self.to_msr, age)),
            registers.read_msr(entry(ARCH_INFO, age)),
        );
        Some(Branch::new(
            from,
            to,
            if info >> 60 & 1 != 0 { info as u16 } else { 0 },
            info >> 63 != 0,
        ))
    }

    /// `None` is an entry that is empty, of a wrong path, or spoilt by erratum 1452.
    #[inline]
    fn amd(&self, registers: &impl Registers, age: u32) -> Option<Branch> {
        let to = Some(registers.read_msr(entry(self.to_msr, age.wrapping_mul(2))))
            .filter(|to| to >> 61 & 0b101 == 0b100)?;
        let from = registers.read_msr(entry(self.from_msr, age.wrapping_mul(2)));
        Some(Branch::new(address(from, 6), address(to, 6), 0, from >> 63 != 0))
    }
}

/// The MSR `offset` after `first`. It wraps so that no build has a panic in the interrupt.
#[inline]
fn entry(first: u32, offset: u32) -> u32 {
    first.wrapping_add(offset)
}
