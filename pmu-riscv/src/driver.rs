//! The driver: each step that the controller asks for.
//!
//! SBI can set a counter only as it starts it. So a paused counter's value is kept in memory: it
//! is read once at the pause, a `load` changes it there, and it is written back at the resume.

use perfmon_core::driver::{Encoding, Plan, Pmu, bits};
use perfmon_core::record::{Arch, Branch, Properties, SourceKind};
use perfmon_core::{Error, EventConfig, Flags};

use crate::backend::Backend;
use crate::branches::{self, control};
use crate::cpu::Cpu;
use crate::events::{CYCLES, Selector};
use crate::registers::counters::{FIXED, PROGRAMMABLE};
use crate::registers::{LCOFI, Registers, csr, event};

/// The counters of whichever hart a call runs on, as [`Machine`](crate::machine::Machine) or
/// [`Sbi`](crate::sbi::Sbi) reaches them.
#[derive(Debug)]
pub struct Riscv<B> {
    pub(crate) backend: B,
    reserved: u32,
    now: fn() -> u64,
    ticks_per_second: fn() -> u64,
}

/// In a token, above the bits of the planned counters.
const CAN_INTERRUPT: u64 = 1 << 32;

impl<B> Riscv<B> {
    pub(crate) const fn new(backend: B, now: fn() -> u64, ticks_per_second: fn() -> u64) -> Self {
        Self { backend, reserved: 0, now, ticks_per_second }
    }

    /// Leaves `counters` to the kernel: bit n for `hpmcounter` n. Their registers are never touched.
    ///
    /// All counters share one interrupt, which the driver acknowledges. So a kernel that takes it
    /// for its own has to look at them whenever it comes.
    #[must_use]
    pub const fn reserve(mut self, counters: u32) -> Self {
        self.reserved |= counters;
        self
    }
}

impl<B: Backend> Riscv<B> {
    /// The counter that the fast path serves. A constant spares it the jump tables that reach a
    /// counter by its number.
    #[inline(always)]
    fn fast_counter(&self, cpu: &Cpu) -> u32 {
        self.cycle_counter().unwrap_or(cpu.last_programmed) % 32
    }

    #[inline(never)]
    fn read_running(&self, cpu: &Cpu, counter: u32) -> u64 {
        let skipped = cpu.skipped.get(counter as usize).unwrap_or(&0);
        self.backend.read(counter).wrapping_sub(*skipped)
    }

    /// Pauses, and returns the counters that have overflowed.
    fn stop_and_read(&self, cpu: &mut Cpu, acknowledge: bool) -> u64 {
        let (active, mut overflowed) = (cpu.active, 0);
        self.backend.stop(active & PROGRAMMABLE);
        if acknowledge {
            self.backend.registers().clear(B::PENDING, LCOFI);
        }
        if cpu.records_branches {
            branches::freeze(self.backend.registers());
        }
        for counter in bits(active.into()) {
            let value = self.read_running(cpu, counter);
            cpu.set_value(counter, value);
            overflowed |= u64::from(cpu.has_overflowed(value)).wrapping_shl(counter);
        }
        cpu.is_running = false;
        overflowed & u64::from(PROGRAMMABLE)
    }

    /// The highest bit that all of `counters` have, as far as that can be told.
    fn top_bit(&self, counters: u32) -> u64 {
        let widths = bits((counters & PROGRAMMABLE).into()).map(|each| self.backend.width(each));
        let least = widths.filter(|width| *width != 0).min().unwrap_or(u64::BITS);
        1u64.wrapping_shl(least.wrapping_sub(1))
    }

    /// An interrupt that reserved counters share is left as it is.
    fn is_shared(&self) -> bool {
        self.reserved & PROGRAMMABLE != 0
    }

    /// How `config` is counted, or why it cannot be.
    fn encoding(&self, cpu: &Cpu, config: &EventConfig) -> Result<Encoding, &'static str> {
        let selector = Selector::of(config.event)?;
        let unless = |flag, bits| if config.flags.contains(flag) { 0 } else { bits };
        let filter = unless(Flags::OS, event::NOT_KERNEL) | unless(Flags::USER, event::NOT_USER);
        match cpu.has_sscofpmf {
            false if config.rate != 0 => {
                return Err("this hart has no Sscofpmf, so it can count but not sample");
            }
            false if filter != 0 => {
                return Err("this hart has no Sscofpmf, so it counts all modes together");
            }
            _ if config.flags.contains(Flags::LAST_BRANCH) && cpu.branch_depth == 0 => {
                return Err("this hart has no branch records (CTR), or firmware hides them");
            }
            _ => {}
        }
        let able = self.backend.counters_for(selector, cpu.owned);
        let usable = if config.rate != 0 || filter != 0 { able & PROGRAMMABLE } else { able };
        match (able, usable) {
            (0, _) => return Err(B::NO_COUNTER),
            (_, 0) => return Err(B::ONLY_FIXED),
            _ => {}
        }
        let mut encoding = Encoding::new(self.backend.select(selector) | filter, usable.into());
        // At a rate of 1 the return from the interrupt would itself overflow the counter.
        encoding.min_rate = 2;
        Ok(encoding)
    }
}

impl<B: Backend> Pmu for Riscv<B> {
    type Cpu = Cpu;

    const IDLE: Cpu = Cpu::IDLE;

    #[inline(always)]
    fn cycle_counter(&self) -> Option<u32> {
        (self.backend.cycle_counters() & PROGRAMMABLE & !self.reserved).checked_ilog2()
    }

    fn probe(&self) -> Result<Cpu, Error> {
        let mut cpu = Cpu::IDLE;
        self.probe_into(&mut cpu).map(|()| cpu)
    }

    fn probe_into(&self, cpu: &mut Cpu) -> Result<(), Error> {
        let registers = self.backend.registers();
        cpu.owned = self.backend.present((FIXED | PROGRAMMABLE) & !self.reserved)?;
        if cpu.owned == 0 {
            return Err(Error::NoPmu { reason: "it has no counter that is not reserved" });
        }
        cpu.top_bit = self.top_bit(cpu.owned);
        cpu.has_sscofpmf = registers.exists(csr::SCOUNTOVF);
        cpu.branch_depth = branches::probe(registers, B::BRANCH_CONTROL);
        Ok(())
    }

    fn properties(&self, cpu: &Cpu) -> Properties {
        Properties::new(
            Arch::Riscv64,
            SourceKind::Pmu,
            cpu.has_sscofpmf.into(),
            (cpu.owned & FIXED).count_ones(),
            u64::BITS,
            (cpu.owned & PROGRAMMABLE).count_ones(),
            cpu.width(),
            cpu.branch_depth,
        )
    }

    fn can_sample(&self, cpu: &Cpu) -> bool {
        let cycles = Selector::Index(CYCLES);
        cpu.has_sscofpmf && self.backend.counters_for(cycles, cpu.owned) & PROGRAMMABLE != 0
    }

    fn encode(&self, cpu: &Cpu, config: &EventConfig) -> Result<Encoding, Error> {
        let event = config.event;
        self.encoding(cpu, config).map_err(|reason| Error::Unsupported { event, reason })
    }

    fn begin(&self, cpu: &mut Cpu, plan: Plan) {
        let registers = self.backend.registers();
        (cpu.active, cpu.planned, cpu.is_running) = (0, plan.counters as u32, false);
        self.backend.reset(cpu.owned & PROGRAMMABLE);
        // The probe could not try counters that the last owner had left with an event.
        cpu.top_bit = self.top_bit(cpu.planned);
        cpu.records_branches = !plan.branches.is_empty();
        if cpu.records_branches {
            let bits_if = |flag, bits| if plan.branches.contains(flag) { bits } else { 0 };
            let modes =
                bits_if(Flags::OS, B::KERNEL_BRANCHES) | bits_if(Flags::USER, control::USER);
            branches::freeze(registers);
            registers.write(B::BRANCH_CONTROL, modes | control::ALWAYS);
        }
        if plan.interrupts && cpu.has_sscofpmf {
            self.backend.take_interrupt();
            if !self.is_shared() {
                registers.clear(B::PENDING, LCOFI);
            }
            registers.set(B::ENABLE, LCOFI);
        }
    }

    fn program(&self, cpu: &mut Cpu, counter: u32, select: u64) {
        self.backend.configure(counter, select);
        cpu.active |= 1u32.wrapping_shl(counter);
        cpu.last_programmed = counter;
    }

    fn release(&self, cpu: &mut Cpu, counter: u32) {
        let bit = 1u32.wrapping_shl(counter);
        cpu.active &= !bit;
        self.backend.reset(bit & PROGRAMMABLE);
    }

    fn end(&self, cpu: &mut Cpu) {
        let registers = self.backend.registers();
        if core::mem::take(&mut cpu.records_branches) {
            registers.write(B::BRANCH_CONTROL, 0);
            branches::unfreeze(registers);
        }
        if cpu.has_sscofpmf && !self.is_shared() {
            registers.clear(B::ENABLE, LCOFI);
            registers.clear(B::PENDING, LCOFI);
        }
    }

    fn width(&self, cpu: &Cpu, counter: u32) -> u32 {
        if FIXED.wrapping_shr(counter) & 1 != 0 { u64::BITS } else { cpu.width() }
    }

    #[inline(always)]
    fn load(&self, cpu: &mut Cpu, counter: u32, distance: u64) -> u64 {
        // The rest of the range is kept for the events between an overflow and its interrupt.
        let value = distance.min(cpu.top_bit >> 1).wrapping_neg();
        cpu.set_value(counter, value);
        value
    }

    #[inline(always)]
    fn read(&self, cpu: &Cpu, counter: u32) -> u64 {
        if cpu.is_running { self.read_running(cpu, counter) } else { cpu.value(counter) }
    }

    fn pause(&self, cpu: &mut Cpu) {
        self.stop_and_read(cpu, false);
    }

    fn resume(&self, cpu: &mut Cpu) {
        let active = cpu.active;
        cpu.is_running = true;
        for counter in bits(active.into()) {
            let value = cpu.value(counter);
            match cpu.skipped.get_mut(counter as usize) {
                Some(skipped) => *skipped = self.backend.read(counter).wrapping_sub(value),
                None => self.backend.arm(counter, value),
            }
        }
        self.backend.start(active & PROGRAMMABLE);
        if cpu.records_branches {
            branches::unfreeze(self.backend.registers());
        }
    }

    fn enter(&self, cpu: &mut Cpu) -> u64 {
        self.stop_and_read(cpu, true)
    }

    /// It serves one counter. A sampled one is never fixed, and no sample has branches here.
    #[inline(always)]
    fn enter_fast(&self, cpu: &mut Cpu) -> Option<u64> {
        let counter = self.fast_counter(cpu);
        if cpu.active != 1 << counter {
            return None;
        }
        self.backend.stop(1 << counter);
        self.backend.registers().clear(B::PENDING, LCOFI);
        let value = self.backend.read(counter);
        cpu.set_value(counter, value);
        cpu.is_running = false;
        Some(u64::from(cpu.has_overflowed(value)) << counter)
    }

    #[inline(always)]
    fn leave_fast(&self, cpu: &mut Cpu) {
        let counter = self.fast_counter(cpu);
        cpu.is_running = true;
        self.backend.arm(counter, cpu.value(counter));
        self.backend.start(1 << counter);
    }

    /// With no interrupt to tell of it, a narrow counter would wrap unseen.
    fn tick(&self, cpu: &mut Cpu, _: u32, _: bool) -> bool {
        let has_overflowed = |counter| cpu.has_overflowed(self.backend.read(counter));
        !cpu.has_sscofpmf && bits((cpu.active & PROGRAMMABLE).into()).any(has_overflowed)
    }

    fn token(&self, cpu: &Cpu) -> u64 {
        u64::from(cpu.planned) | if cpu.has_sscofpmf { CAN_INTERRUPT } else { 0 }
    }

    fn hold(&self, token: u64) -> bool {
        token & CAN_INTERRUPT != 0 && self.backend.hold(token as u32 & PROGRAMMABLE)
    }

    #[inline]
    fn branches(&self, cpu: &mut Cpu, depth: u32, each: impl FnMut(Branch)) {
        branches::read(self.backend.registers(), cpu.branch_depth, depth, each);
    }

    #[inline]
    fn forget_branches(&self, cpu: &mut Cpu) {
        if cpu.records_branches {
            branches::forget(self.backend.registers());
        }
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        (self.now)()
    }

    fn ticks_per_second(&self) -> u64 {
        (self.ticks_per_second)()
    }

    fn interrupts_masked(&self) -> bool {
        self.backend.interrupts_masked()
    }

    fn wiring(&self, _: &Cpu) -> &'static str {
        B::WIRING
    }
}
