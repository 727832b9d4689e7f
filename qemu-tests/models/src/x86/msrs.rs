//! Which MSRs a chip has, and what reading and writing them does.

use super::chips::{Chip, Lbr};
use super::state::{FIXED, State};
use crate::mask;

#[derive(Clone, Copy, Debug)]
pub(super) enum Msr {
    Select(usize),
    Counter {
        index: usize,
        narrow: bool,
    },
    FixedControl,
    Status,
    Control,
    Clear,
    Capabilities,
    DebugControl,
    ApicBase,
    X2apicEntry,
    LbrFilter,
    LbrTop,
    LbrControl,
    LbrDepth,
    /// FROM, TO or INFO of an entry.
    Lbr {
        part: usize,
        entry: usize,
    },
}

impl Chip {
    /// `None` is a general protection fault.
    pub(super) fn decode(&self, msr: u32) -> Option<Msr> {
        let nth = |base: u32, stride: u32, present: u32| {
            let offset = msr
                .checked_sub(base)
                .filter(|offset| offset % stride == 0 && offset / stride < 32)?;
            (present >> (offset / stride) & 1 != 0).then_some((offset / stride) as usize)
        };
        let counter =
            |first: usize, narrow| move |index| Msr::Counter { index: first + index, narrow };
        let entry = |base, stride, part| {
            nth(base, stride, mask(self.lbr_depth() as u32) as u32)
                .map(|entry| Msr::Lbr { part, entry })
        };
        let (amd, global, general) = (self.is_amd(), self.has_global_registers(), self.general);
        let single = match (msr, self.lbr) {
            (0x1b, _) => Some(Msr::ApicBase),
            (0x834, _) if self.x2apic => Some(Msr::X2apicEntry),
            (0x1d9, _) => Some(Msr::DebugControl),
            (0x345, _) if self.is_intel() && global => Some(Msr::Capabilities),
            (0x38d, _) if !amd && global => Some(Msr::FixedControl),
            (0x38e..=0x390, _) if !amd && global => {
                Some([Msr::Status, Msr::Control, Msr::Clear][msr as usize - 0x38e])
            }
            (0xc000_0300..=0xc000_0302, _) if amd && global => {
                Some([Msr::Status, Msr::Control, Msr::Clear][msr as usize & 3])
            }
            _ => None,
        };
        let counters = || match (amd, self.family >= 0x15, self.version >= 6) {
            // Where the counters are hollow, a hypervisor keeps only the legacy MSRs.
            (true, true, _) if msr >= 0xc001_0200 && !self.hollow => nth(0xc001_0200, 2, general)
                .map(Msr::Select)
                .or(nth(0xc001_0201, 2, general).map(counter(0, false))),
            (true, ..) => nth(0xc001_0000, 1, general & 0xf).map(Msr::Select).or(nth(
                0xc001_0004,
                1,
                general & 0xf,
            )
            .map(counter(0, false))),
            (_, _, true) => (nth(0x1901, 4, general).map(Msr::Select))
                .or(nth(0x1900, 4, general).map(counter(0, false)))
                .or(nth(0x1980, 4, self.fixed).map(counter(FIXED, false))),
            _ => (nth(0x186, 1, general).map(Msr::Select))
                .or(nth(0xc1, 1, general).map(counter(0, true)))
                .or(nth(0x4c1, 1, general)
                    .filter(|_| self.full_width_writes)
                    .map(counter(0, false)))
                .or(nth(0x309, 1, self.fixed).map(counter(FIXED, false))),
        };
        let branches = || match (self.lbr, msr) {
            _ if self.hypervisor => None,
            (Lbr::None, _) => None,
            (Lbr::Legacy { select: true, .. }, 0x1c8) | (Lbr::Amd { .. }, 0xc000_010e) => {
                Some(Msr::LbrFilter)
            }
            (Lbr::Legacy { .. }, 0x1c9) => Some(Msr::LbrTop),
            (Lbr::Legacy { from, to, format, .. }, _) => entry(from, 1, 0)
                .or(entry(to, 1, 1).filter(|_| format != 0))
                .or(entry(0xdc0, 1, 2).filter(|_| matches!(format, 5 | 7))),
            (Lbr::Architectural, 0x14ce) | (Lbr::Amd { .. }, 0xc000_010f) => Some(Msr::LbrControl),
            (Lbr::Architectural, 0x14cf) => Some(Msr::LbrDepth),
            (Lbr::Architectural, _) => {
                entry(0x1500, 1, 0).or(entry(0x1600, 1, 1)).or(entry(0x1200, 1, 2))
            }
            (Lbr::Amd { .. }, _) => entry(0xc001_0300, 2, 0).or(entry(0xc001_0301, 2, 1)),
        };
        single.or_else(counters).or_else(branches)
    }

    fn counter_bits(&self) -> u64 {
        u64::from(self.fixed) << FIXED | u64::from(self.general)
    }

    /// The bits that a write may set.
    fn writable(&self, msr: Msr) -> u64 {
        let notices = match (self.is_amd(), self.version) {
            (true, _) => 1 << 58,
            (false, 4..) => 1 << 58 | 1 << 59 | 1 << 60 | 1 << 63,
            (false, _) => 1 << 63,
        };
        match (msr, self.lbr) {
            (Msr::Select(_), _) if self.is_amd() => 0x30f_ffd7_ffff,
            (Msr::Select(_), _) => 0xffdf_ffff,
            (Msr::Counter { narrow: true, .. } | Msr::Lbr { .. }, _) => u64::MAX,
            (Msr::Counter { .. }, _) => mask(self.width),
            (Msr::FixedControl, _) => (0..16)
                .filter(|index| self.fixed >> index & 1 != 0)
                .map(|index| 0xb << (4 * index))
                .sum(),
            (Msr::Control, _) => self.counter_bits(),
            (Msr::Clear, _) => self.counter_bits() | notices,
            (Msr::DebugControl, Lbr::Amd { freezes }) => 0b11 | u64::from(freezes) << 11,
            (Msr::DebugControl, Lbr::Architectural) => 0x5806,
            (Msr::DebugControl, _) if self.is_intel() && self.version >= 2 => 0x5803,
            (Msr::DebugControl, _) => 0b11,
            (Msr::X2apicEntry, _) => 0x1_07ff,
            (Msr::LbrFilter, _) => 0x1ff,
            (Msr::LbrControl, Lbr::Architectural) => 0x7f_000f,
            (Msr::LbrControl, _) => 0xff,
            (Msr::LbrDepth, _) => 0x38,
            (Msr::Status | Msr::Capabilities | Msr::ApicBase | Msr::LbrTop, _) => {
                panic!("#GP: {msr:?} is not for writing")
            }
        }
    }
}

impl State {
    pub(super) fn read(&self, chip: &Chip, msr: Msr) -> u64 {
        let format = if let Lbr::Legacy { format, .. } = chip.lbr { format.into() } else { 0x3f };
        match msr {
            Msr::Select(index) => self.selects[index],
            Msr::Counter { index, .. } => self.counters[index],
            Msr::FixedControl => self.fixed_control,
            Msr::Status => self.status,
            Msr::Control => self.control,
            Msr::Clear => 0,
            Msr::Capabilities => u64::from(chip.full_width_writes) << 13 | format,
            Msr::DebugControl => self.debug_control,
            Msr::ApicBase => 0xfee0_0800 | u64::from(chip.x2apic) << 10,
            Msr::X2apicEntry => self.apic_entry.into(),
            Msr::LbrFilter => self.lbr_filter,
            Msr::LbrTop => self.lbr_top as u64,
            Msr::LbrControl => self.lbr_control,
            Msr::LbrDepth => 32,
            Msr::Lbr { part, entry } => self.lbr[entry][part],
        }
    }

    pub(super) fn write(&mut self, chip: &Chip, msr: Msr, value: u64) {
        assert_eq!(
            value & !chip.writable(msr),
            0,
            "#GP: reserved bits of {msr:?} on {}",
            chip.name
        );
        match msr {
            Msr::Select(_) | Msr::Counter { .. } if chip.hollow => {}
            Msr::Select(index) => {
                let changes_event =
                    (self.selects[index] ^ value) & 0xffff != 0 && value >> 22 & 1 != 0;
                assert!(
                    !(changes_event && self.is_running(chip, index)),
                    "counter {index} is reprogrammed while it runs"
                );
                self.selects[index] = value;
            }
            Msr::Counter { index, narrow } => {
                self.counters[index] =
                    if narrow { value as i32 as u64 & mask(chip.width) } else { value };
                self.check_period(chip, index);
            }
            Msr::FixedControl => self.fixed_control = value,
            Msr::Control => self.control = value,
            Msr::Clear if chip.vendor == b"CentaurHauls" => self.status &= !(value & self.control),
            Msr::Clear => self.status &= !value,
            Msr::DebugControl => self.debug_control = value,
            Msr::X2apicEntry => self.write_apic_entry(chip, value as u32),
            Msr::LbrFilter => self.lbr_filter = value,
            Msr::LbrControl => self.lbr_control = value,
            Msr::LbrDepth => {
                assert!([8, 16, 32].contains(&value), "#GP: a depth of {value}");
                self.lbr = [[0; 3]; 32];
            }
            Msr::Lbr { part, entry } => self.lbr[entry][part] = value,
            Msr::Status | Msr::Capabilities | Msr::ApicBase | Msr::LbrTop => {}
        }
    }

    fn check_period(&self, chip: &Chip, index: usize) {
        let period = self.counters[index].wrapping_neg() & mask(chip.width);
        let precise = index < FIXED && self.selects[index] & 0xffff == 0x01c0;
        let allowed = match chip.model {
            0x3c if precise => period >= 128,
            0x3d if precise => period >= 128 && period.is_multiple_of(64),
            _ => period >= chip.min_period,
        };
        assert!(allowed || period == 0, "{} cannot count a period of {period}", chip.name);
    }
}
