//! The CPUID leaves and feature bits that the driver reads.

use crate::registers::Registers;

pub(crate) mod leaf {
    pub const VENDOR: u32 = 0;
    pub const SIGNATURE: u32 = 1;
    pub const EXTENDED_FEATURES: u32 = 7;
    pub const PERFMON: u32 = 0xa;
    pub const TSC: u32 = 0x15;
    pub const FREQUENCIES: u32 = 0x16;
    pub const HYBRID: u32 = 0x1a;
    pub const ARCH_LBR: u32 = 0x1c;
    pub const PERFMON_EXTENDED: u32 = 0x23;
    pub const FIRST_HYPERVISOR: u32 = 0x4000_0000;
    pub const HYPERVISOR_TIMING: u32 = 0x4000_0010;
    pub const LAST_HYPERVISOR: u32 = 0x4000_00ff;
    pub const FIRST_EXTENDED: u32 = 0x8000_0000;
    pub const AMD_FEATURES: u32 = 0x8000_0001;
    pub const AMD_PERFMON: u32 = 0x8000_0022;
}

/// EAX, EBX, ECX and EDX. A leaf above the maximum answers with another leaf's data, so it is not
/// asked.
pub(crate) fn read(registers: &impl Registers, leaf: u32, subleaf: u32) -> [u32; 4] {
    let [maximum, ..] = registers.cpuid(leaf & leaf::FIRST_EXTENDED, 0);
    if leaf <= maximum { registers.cpuid(leaf, subleaf) } else { [0; 4] }
}

pub(crate) fn has(word: u32, bit: u32) -> bool {
    word >> bit & 1 != 0
}

/// A feature's bit in one of a leaf's registers.
#[derive(Clone, Copy)]
enum Bit {
    Eax(u32),
    Ecx(u32),
    Edx(u32),
}

#[derive(Clone, Copy)]
pub(crate) struct Feature {
    leaf: u32,
    subleaf: u32,
    bit: Bit,
}

impl Feature {
    pub const PERF_CAPABILITIES: Self = Self::new(leaf::SIGNATURE, Bit::Ecx(15));
    pub const HYPERVISOR: Self = Self::new(leaf::SIGNATURE, Bit::Ecx(31));
    pub const RTM_ALWAYS_ABORT: Self = Self::new(leaf::EXTENDED_FEATURES, Bit::Edx(11));
    pub const TSX_FORCE_ABORT: Self = Self::new(leaf::EXTENDED_FEATURES, Bit::Edx(13));
    pub const HYBRID: Self = Self::new(leaf::EXTENDED_FEATURES, Bit::Edx(15));
    pub const ARCH_LBR: Self = Self::new(leaf::EXTENDED_FEATURES, Bit::Edx(19));
    pub const PERFMON_EXTENDED: Self =
        Self { leaf: leaf::EXTENDED_FEATURES, subleaf: 1, bit: Bit::Eax(8) };
    pub const COUNTER_SUBLEAF: Self = Self::new(leaf::PERFMON_EXTENDED, Bit::Eax(1));
    pub const AMD_CORE_COUNTERS: Self = Self::new(leaf::AMD_FEATURES, Bit::Ecx(23));
    pub const AMD_PERFMON_V2: Self = Self::new(leaf::AMD_PERFMON, Bit::Eax(0));
    pub const AMD_LBR_V2: Self = Self::new(leaf::AMD_PERFMON, Bit::Eax(1));
    pub const AMD_LBR_FREEZE: Self = Self::new(leaf::AMD_PERFMON, Bit::Eax(2));

    const fn new(leaf: u32, bit: Bit) -> Self {
        Self { leaf, subleaf: 0, bit }
    }

    pub fn is_present(self, registers: &impl Registers) -> bool {
        let [eax, _, ecx, edx] = read(registers, self.leaf, self.subleaf);
        match self.bit {
            Bit::Eax(bit) => has(eax, bit),
            Bit::Ecx(bit) => has(ecx, bit),
            Bit::Edx(bit) => has(edx, bit),
        }
    }
}

/// The kind of one core of an Intel hybrid CPU.
pub(crate) mod core_type {
    pub const EFFICIENCY: u32 = 0x20;
    pub const PERFORMANCE: u32 = 0x40;
}

pub(crate) fn core_type(registers: &impl Registers) -> u32 {
    let [eax, ..] = read(registers, leaf::HYBRID, 0);
    eax >> 24
}

/// The time stamp counter's ticks per second, or 0 if CPUID does not tell.
pub(crate) fn tsc_rate(registers: &impl Registers) -> u64 {
    // A hypervisor may scale the counter, so its word comes first.
    if Feature::HYPERVISOR.is_present(registers)
        && let [leaf::HYPERVISOR_TIMING..=leaf::LAST_HYPERVISOR, ..] =
            registers.cpuid(leaf::FIRST_HYPERVISOR, 0)
        && let [kilohertz @ (1..), ..] = registers.cpuid(leaf::HYPERVISOR_TIMING, 0)
    {
        return u64::from(kilohertz) * 1000;
    }
    match read(registers, leaf::TSC, 0).map(u64::from) {
        [0, ..] | [_, 0, ..] => 0,
        // Skylake and its successors name no crystal, and count at about the base frequency.
        [_, _, 0, _] => {
            let [megahertz, ..] = read(registers, leaf::FREQUENCIES, 0);
            u64::from(megahertz & 0xffff) * 1_000_000
        }
        [denominator, numerator, crystal, _] => {
            (crystal * numerator).checked_div(denominator).unwrap_or(0)
        }
    }
}
