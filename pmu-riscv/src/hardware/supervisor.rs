//! The hart and its firmware as S-mode sees them.

use perfmon_core::Context;
use sbi_rt::CounterMask;

use super::instructions::{define_can_read, page_table, perform, read};
use crate::registers::{Access, Firmware, Registers, SupervisorHardware, csr, status};

define_can_read!("s", status::SIE);

impl Registers for SupervisorHardware {
    #[inline(always)]
    fn access(&self, access: Access, number: u16, value: u64) -> u64 {
        match access {
            Access::Try => can_read(number).into(),
            _ => perform(access, number, value),
        }
    }
}

#[inline(always)]
fn mask(counters: u32) -> CounterMask {
    CounterMask::from_mask_base(counters as usize, 0)
}

impl Firmware for SupervisorHardware {
    fn num_counters(&self) -> usize {
        match sbi_rt::probe_extension(sbi_rt::Pmu).is_available() {
            true => sbi_rt::pmu_num_counters(),
            false => 0,
        }
    }

    fn counter_info(&self, counter: u32) -> Option<u64> {
        sbi_rt::pmu_counter_get_info(counter as usize).ok().map(|info| info as u64)
    }

    fn config_matching(&self, counters: u32, flags: usize, event: u32, data: u64) -> Option<u32> {
        let matched =
            sbi_rt::pmu_counter_config_matching(mask(counters), flags, event as usize, data);
        matched.ok().map(|counter| counter as u32)
    }

    #[inline(always)]
    fn start(&self, counter: u32, value: Option<u64>) -> Option<()> {
        let (only, set_value) = (CounterMask::from_mask_base(1, counter as usize), value.is_some());
        sbi_rt::pmu_counter_start(only, usize::from(set_value), value.unwrap_or(0)).ok().map(drop)
    }

    #[inline(always)]
    fn stop(&self, counters: u32, reset: bool) -> Option<()> {
        sbi_rt::pmu_counter_stop(mask(counters), usize::from(reset)).ok().map(drop)
    }
}

/// What S-mode's trap registers say of the interrupted code: its PC, whether it ran in U-mode,
/// whether it had interrupts masked, and the physical address of its page table as its address
/// space.
///
/// It serves in a trap handler, and in the handler of a software event. Call it before another
/// trap can overwrite `sepc` and `sstatus`, and before `satp` is changed.
#[inline(always)]
pub fn interrupted() -> Context {
    const SEPC: u16 = 0x141;
    const SPIE: u64 = 1 << 5;
    const SPP: u64 = 1 << 8;
    let state = read!(csr::SSTATUS);
    Context::new(read!(SEPC))
        .user(state & SPP == 0)
        .masked(state & (SPP | SPIE) == SPP)
        .space(page_table())
}
