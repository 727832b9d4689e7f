//! Fuchsia's event numbers, in the two ways that it has packed them into an id.

use perfmon_core::EventId;
use perfmon_core::record::Arch;

/// The bits of an id that hold the group and the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum IdScheme {
    /// Until 2019.
    #[cfg_attr(feature = "cli", value(name = "6/10"))]
    Old,
    /// Since then, and in perfmon's own traces.
    #[cfg_attr(feature = "cli", value(name = "5/11"))]
    New,
}

pub const GROUPS: [&str; 5] = ["reserved", "arch", "fixed", "model", "misc"];
const ARCH: u16 = 1;
const FIXED: u16 = 2;
pub const MODEL: u16 = 3;
const MISC: u16 = 4;

/// Events by their number within a group.
type Names = &'static [(u16, &'static str)];

const INTEL_ARCH: Names = &[
    (0, "unhalted_core_cycles"),
    (1, "instructions_retired"),
    (2, "unhalted_reference_cycles"),
    (3, "llc_references"),
    (4, "llc_misses"),
    (5, "branch_instructions_retired"),
    (6, "branch_misses_retired"),
];
const INTEL_FIXED: Names =
    &[(1, "instructions_retired"), (2, "unhalted_core_cycles"), (3, "unhalted_reference_cycles")];
const INTEL_MISC: Names = &[
    (0, "memory_bytes_read"),
    (1, "memory_bytes_written"),
    (27, "edram_temperature"),
    (28, "package_temperature"),
    (29, "ia_temperature"),
    (30, "gt_temperature"),
];
/// Numbers 4 and 5 are named for what they count. Fuchsia has their names the other way round.
const ARM_ARCH: Names = &[
    (0x01, "sw_incr"),
    (0x02, "l1i_cache_refill"),
    (0x03, "l1i_tlb_refill"),
    (0x04, "l1d_cache_refill"),
    (0x05, "l1d_cache"),
    (0x06, "l1d_tlb_refill"),
    (0x07, "ld_retired"),
    (0x08, "st_retired"),
    (0x09, "inst_retired"),
    (0x0a, "exc_taken"),
    (0x0b, "exc_return"),
    (0x0c, "cid_write_retired"),
    (0x0d, "pc_write_retired"),
    (0x0e, "br_immed_retired"),
    (0x0f, "br_return_retired"),
    (0x10, "unaligned_ldst_retired"),
    (0x11, "br_mis_pred"),
    (0x12, "cpu_cycles"),
    (0x13, "br_pred"),
    (0x14, "mem_access"),
    (0x15, "l1i_cache"),
    (0x16, "l1d_cache_wb"),
    (0x17, "l2d_cache"),
    (0x18, "l2d_cache_refill"),
    (0x19, "l2d_cache_wb"),
    (0x1a, "bus_access"),
    (0x1b, "memory_error"),
    (0x1c, "inst_spec"),
    (0x1d, "ttbr_write_retired"),
    (0x1e, "bus_cycles"),
    (0x20, "l1d_cache_allocate"),
    (0x21, "l2d_cache_allocate"),
];
const ARM_FIXED: Names = &[(1, "cycle_counter")];

fn names(arch: Arch, group: u16) -> Names {
    match (arch, group) {
        (Arch::X86_64, ARCH) => INTEL_ARCH,
        (Arch::X86_64, FIXED) => INTEL_FIXED,
        (Arch::X86_64, MISC) => INTEL_MISC,
        (Arch::Aarch64, ARCH) => ARM_ARCH,
        (Arch::Aarch64, FIXED) => ARM_FIXED,
        _ => &[],
    }
}

pub fn id(group: u16, number: u16) -> EventId {
    EventId(group << 11 | number)
}

/// The group and the number.
pub fn split(id: EventId) -> (u16, u16) {
    (id.0 >> 11, id.0 & 0x7ff)
}

/// The name of `id`, within its group.
pub fn name(arch: Arch, id: EventId) -> Option<&'static str> {
    let (group, number) = split(id);
    names(arch, group).iter().find(|(known, _)| *known == number).map(|(_, name)| *name)
}

/// Fuchsia's specs have the two L1D names swapped, so this turns either's name into the other's.
pub fn spelling_in_specs(name: &str) -> &str {
    match name {
        "l1d_cache" => "l1d_cache_refill",
        "l1d_cache_refill" => "l1d_cache",
        name => name,
    }
}

/// The id of the event that a spec calls `name`.
pub fn id_in_spec(arch: Arch, group: u16, name: &str) -> Option<EventId> {
    let name = name.to_ascii_lowercase();
    let name = if name == "branches_retired" {
        "branch_instructions_retired"
    } else {
        spelling_in_specs(&name)
    };
    names(arch, group)
        .iter()
        .find(|(_, known)| *known == name)
        .map(|(number, _)| id(group, *number))
}

impl IdScheme {
    /// A stored id as today's.
    pub fn modern(self, stored: EventId) -> EventId {
        match self {
            Self::Old if stored.0 >> 10 <= MISC => id(stored.0 >> 10, stored.0 & 0x3ff),
            _ => stored,
        }
    }

    /// Whether Fuchsia can have written `stored` in this scheme, in a sample if `sampled`.
    pub fn allows(self, arch: Arch, stored: EventId, sampled: bool) -> bool {
        if self == Self::Old && stored.0 >> 10 > MISC {
            return false;
        }
        let id = self.modern(stored);
        match split(id) {
            (ARCH | FIXED, _) => name(arch, id).is_some(),
            (MODEL, _) => true,
            (MISC, _) => arch == Arch::X86_64 && !sampled,
            _ => false,
        }
    }
}
