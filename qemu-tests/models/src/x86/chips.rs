//! The CPUs that the model can be, and the CPUID that each shows.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lbr {
    None,
    Legacy { depth: u32, format: u32, from: u32, to: u32, select: bool },
    Architectural,
    Amd { freezes: bool },
}

/// The state of the PMU when the local APIC's entry is unmasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Flagged,
    ClearedAndPaused,
    Running,
}

#[derive(Clone, Copy, Debug)]
pub struct Chip {
    pub name: &'static str,
    pub vendor: &'static [u8; 12],
    pub family: u32,
    pub model: u32,
    /// Intel's version, or 2 for AMD's PerfMonV2.
    pub version: u32,
    /// A bit for each counter.
    pub general: u32,
    pub fixed: u32,
    pub width: u32,
    pub full_width_writes: bool,
    /// Leaf 0xA's EBX, and how many of its bits are valid.
    pub absent_events: (u32, u32),
    pub core_type: u32,
    pub lbr: Lbr,
    /// When the handler has to unmask, if the hardware masks.
    pub unmask: Option<Phase>,
    pub min_period: u64,
    pub x2apic: bool,
    pub hypervisor: bool,
    /// The counters' registers ignore writes and read 0.
    pub hollow: bool,
    /// CPUID leaves in place of the usual ones.
    pub leaves: &'static [(u32, [u32; 4])],
}

const fn legacy(depth: u32, format: u32) -> Lbr {
    Lbr::Legacy { depth, format, from: 0x680, to: 0x6c0, select: true }
}

pub const SKYLAKE: Chip = Chip {
    name: "Skylake",
    vendor: b"GenuineIntel",
    family: 6,
    model: 0x5e,
    version: 4,
    general: 0xf,
    fixed: 0x7,
    width: 48,
    full_width_writes: true,
    absent_events: (0, 7),
    core_type: 0,
    lbr: legacy(32, 5),
    unmask: Some(Phase::Running),
    min_period: 2,
    x2apic: false,
    hypervisor: false,
    hollow: false,
    leaves: &[],
};
pub const CORE2: Chip = Chip {
    name: "Core 2",
    model: 0x17,
    version: 2,
    general: 0x3,
    width: 40,
    full_width_writes: false,
    lbr: Lbr::Legacy { depth: 4, format: 2, from: 0x40, to: 0x60, select: false },
    unmask: Some(Phase::Flagged),
    ..SKYLAKE
};
pub const VERSION_1: Chip =
    Chip { name: "version 1", model: 0x0e, version: 1, fixed: 0, lbr: Lbr::None, ..CORE2 };
pub const NEHALEM: Chip = Chip {
    name: "Nehalem",
    model: 0x1e,
    version: 3,
    general: 0xf,
    width: 48,
    absent_events: (0x44, 7),
    lbr: legacy(16, 3),
    min_period: 32,
    ..CORE2
};
pub const HASWELL: Chip = Chip {
    name: "Haswell",
    model: 0x3c,
    version: 3,
    lbr: legacy(16, 4),
    min_period: 32,
    ..SKYLAKE
};
pub const BROADWELL: Chip = Chip { name: "Broadwell", model: 0x3d, min_period: 2, ..HASWELL };
pub const GOLDMONT: Chip = Chip {
    name: "Goldmont",
    model: 0x5c,
    lbr: legacy(32, 6),
    unmask: Some(Phase::Flagged),
    ..SKYLAKE
};
pub const TREMONT: Chip = Chip {
    name: "Tremont",
    model: 0x96,
    version: 5,
    core_type: 0x20,
    lbr: legacy(32, 7),
    ..SKYLAKE
};
pub const GOLDEN_COVE: Chip = Chip {
    name: "Alder Lake P-core",
    model: 0x97,
    version: 5,
    general: 0xff,
    fixed: 0xf,
    core_type: 0x40,
    lbr: Lbr::Architectural,
    x2apic: true,
    ..SKYLAKE
};
pub const GRACEMONT: Chip = Chip {
    name: "Alder Lake E-core",
    general: 0x3f,
    fixed: 0x7,
    core_type: 0x20,
    unmask: Some(Phase::ClearedAndPaused),
    ..GOLDEN_COVE
};
pub const SKYMONT: Chip = Chip {
    name: "Lunar Lake E-core",
    model: 0xbd,
    version: 6,
    general: 0xff,
    fixed: 0x77,
    ..GRACEMONT
};
pub const ZX_C: Chip = Chip {
    name: "ZX-C",
    vendor: b"CentaurHauls",
    model: 0xf,
    general: 0x7,
    lbr: Lbr::None,
    ..CORE2
};

pub const K10: Chip = Chip {
    name: "K10",
    vendor: b"AuthenticAMD",
    family: 0x10,
    model: 0xa,
    version: 0,
    fixed: 0,
    lbr: Lbr::None,
    unmask: None,
    ..SKYLAKE
};
pub const BULLDOZER: Chip =
    Chip { name: "Bulldozer", family: 0x15, model: 1, general: 0x3f, ..K10 };
pub const ZEN2: Chip = Chip { name: "Zen 2", family: 0x17, model: 0x71, ..BULLDOZER };
pub const ZEN4: Chip = Chip {
    name: "Zen 4",
    family: 0x19,
    model: 0x61,
    version: 2,
    lbr: Lbr::Amd { freezes: true },
    x2apic: true,
    ..ZEN2
};
pub const ZEN4_NO_FREEZE: Chip =
    Chip { name: "Zen 4 without freezing", lbr: Lbr::Amd { freezes: false }, ..ZEN4 };

pub const ALL: [Chip; 17] = [
    VERSION_1,
    CORE2,
    NEHALEM,
    HASWELL,
    BROADWELL,
    SKYLAKE,
    GOLDMONT,
    TREMONT,
    GOLDEN_COVE,
    GRACEMONT,
    SKYMONT,
    ZX_C,
    K10,
    BULLDOZER,
    ZEN2,
    ZEN4,
    ZEN4_NO_FREEZE,
];

impl Chip {
    pub fn is_amd(&self) -> bool {
        self.vendor == b"AuthenticAMD"
    }

    pub fn is_intel(&self) -> bool {
        self.vendor == b"GenuineIntel"
    }

    pub fn has_global_registers(&self) -> bool {
        self.version >= 2
    }

    pub fn lbr_depth(&self) -> usize {
        match self.lbr {
            Lbr::None => 0,
            Lbr::Legacy { depth, .. } => depth as usize,
            Lbr::Architectural => 32,
            Lbr::Amd { .. } => 16,
        }
    }

    pub fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        if let Some((_, registers)) = self.leaves.iter().find(|(number, _)| *number == leaf) {
            return *registers;
        }
        let hybrid = self.lbr == Lbr::Architectural;
        let highest = match self.version {
            _ if self.is_amd() => 0x7,
            6 => 0x23,
            5 => 0x20,
            _ => 0xa,
        };
        let highest_extended =
            if self.is_amd() && self.version == 2 { 0x8000_0022 } else { 0x8000_0008 };
        let vendor = |at: usize| u32::from_le_bytes(self.vendor[at..at + 4].try_into().unwrap());
        let signature = self.family.saturating_sub(0xf) << 20
            | (self.model >> 4) << 16
            | self.family.min(0xf) << 8
            | (self.model & 0xf) << 4
            | 0xe;
        // Leaf 0xA of a hybrid CPU has what all its cores share.
        let (general, fixed) =
            if hybrid { (6, 3) } else { (self.general.count_ones(), self.fixed.count_ones()) };
        let freezes = self.lbr == Lbr::Amd { freezes: true };
        match (leaf, subleaf) {
            _ if leaf > if leaf < 0x8000_0000 { highest } else { highest_extended } => {
                [u32::MAX; 4]
            }
            (0, _) => [highest, vendor(0), vendor(8), vendor(4)],
            (1, _) => [
                signature,
                0,
                u32::from(self.is_intel() && self.version >= 2) << 15
                    | u32::from(self.hypervisor) << 31,
                0,
            ],
            (7, 0) if hybrid => [1, 0, 0, 1 << 15 | 1 << 19],
            (7, 1) => [u32::from(self.version == 6) << 8, 0, 0, 0],
            (0xa, _) => {
                let eax =
                    self.absent_events.1 << 24 | self.width << 16 | general << 8 | self.version;
                [
                    eax,
                    self.absent_events.0,
                    if self.version >= 5 { 0x7 } else { 0 },
                    self.width << 5 | fixed,
                ]
            }
            (0x1a, _) => [self.core_type << 24, 0, 0, 0],
            (0x1c, _) if hybrid => [0xb, 0x7, 0x7, 0],
            (0x23, 0) => [0xb, 0, 0, 0],
            (0x23, 1) => [self.general, self.fixed, 0, 0],
            (0x8000_0000, _) => [highest_extended, 0, 0, 0],
            (0x8000_0001, _) => [0, 0, u32::from(self.is_amd() && self.family >= 0x15) << 23, 0],
            (0x8000_0022, _) => [0b11 | u32::from(freezes) << 2, 16 << 4 | general, 0, 0],
            _ => [0; 4],
        }
    }
}
