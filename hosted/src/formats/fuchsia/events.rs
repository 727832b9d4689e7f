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

const INTEL_ARCH: &str = "unhalted_core_cycles instructions_retired unhalted_reference_cycles \
    llc_references llc_misses branch_instructions_retired branch_misses_retired";
const INTEL_FIXED: &str = "- instructions_retired unhalted_core_cycles unhalted_reference_cycles";
const INTEL_MISC: &str = "memory_bytes_read memory_bytes_written - - - - - - - - - - - - - - - - - - \
    - - - - - - - edram_temperature package_temperature ia_temperature gt_temperature";
/// Numbers 4 and 5 are named for what they count. Fuchsia has their names the other way round.
const ARM_ARCH: &str = "- sw_incr l1i_cache_refill l1i_tlb_refill l1d_cache_refill l1d_cache \
    l1d_tlb_refill ld_retired st_retired inst_retired exc_taken exc_return cid_write_retired \
    pc_write_retired br_immed_retired br_return_retired unaligned_ldst_retired br_mis_pred \
    cpu_cycles br_pred mem_access l1i_cache l1d_cache_wb l2d_cache l2d_cache_refill l2d_cache_wb \
    bus_access memory_error inst_spec ttbr_write_retired bus_cycles - l1d_cache_allocate \
    l2d_cache_allocate";

fn names(arch: Arch, group: u16) -> impl Iterator<Item = &'static str> {
    let names = match (arch, group) {
        (Arch::X86_64, ARCH) => INTEL_ARCH,
        (Arch::X86_64, FIXED) => INTEL_FIXED,
        (Arch::X86_64, MISC) => INTEL_MISC,
        (Arch::Aarch64, ARCH) => ARM_ARCH,
        (Arch::Aarch64, FIXED) => "- cycle_counter",
        _ => "",
    };
    names.split_whitespace()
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
    names(arch, group).nth(number.into()).filter(|name| *name != "-")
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
    Some(id(group, names(arch, group).position(|known| known == name)? as u16))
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
