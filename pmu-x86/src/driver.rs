//! The driver: each step that the controller asks for, in the order that the hardware needs.

use perfmon_core::driver::{Encoding, Plan, Pmu, bits};
use perfmon_core::record::{Arch, Branch, Properties, SourceKind};
use perfmon_core::{Error, EventConfig};

use crate::branches::Kind;
use crate::counters::has_wrapped;
use crate::cpu::{Cpu, Unmask};
use crate::cpuid;
use crate::identity::Vendor;
use crate::registers::{Hardware, Registers, debugctl, lvt, msr, select, update_msr};

/// For how long a late NMI is expected, in ticks: about 100 ms, as in Linux.
const LATE_WINDOW: u64 = 1 << 28;
/// For how long one is claimed that is only possible: about 100 µs, or twice the latency that Linux
/// waits out. It is short because it follows every sample, and would swallow the kernel's own NMIs.
const DOUBTFUL_WINDOW: u64 = 1 << 18;

/// A token holds the planned counters in its low 48 bits, and these above them.
mod token {
    pub const COUNTERS: u64 = (1 << 48) - 1;
    pub const WIDTH_SHIFT: u32 = 48;
    pub const INTEL_STATUS: u64 = 1 << 56;
    pub const AMD_STATUS: u64 = 1 << 57;
}

/// The PMU of whichever Intel, AMD, Hygon or Zhaoxin core a call runs on.
#[derive(Debug)]
pub struct X86<R = Hardware> {
    registers: R,
    reserved: u64,
    tsc_rate: Option<fn() -> u64>,
    readable: Option<fn(u32) -> bool>,
}

impl X86 {
    /// Makes the driver. It touches no register until it is used.
    ///
    /// `xapic_base` gives the address at which the local APIC is mapped. It is called in the NMI,
    /// and never if the APIC is in x2APIC mode.
    ///
    /// # Safety
    /// It is used in ring 0, with the local APIC enabled and mapped as `xapic_base` says. The
    /// kernel survives an NMI at any instruction while it counts. Nothing else uses the branch
    /// records, or a counter that is not [reserved](Self::reserve). Its [`Pmu`] methods are called
    /// only as that trait says, which perfmon's own types do.
    #[allow(unsafe_code)]
    pub const unsafe fn new(xapic_base: fn() -> usize) -> Self {
        Self::with_registers(Hardware { xapic_base })
    }
}

impl<R> X86<R> {
    /// Puts a model in place of the hardware. Not a stable interface.
    #[doc(hidden)]
    pub const fn with_registers(registers: R) -> Self {
        Self { registers, reserved: 0, tsc_rate: None, readable: None }
    }

    /// Leaves `counters` to the kernel: bit n for general counter n, and bit 32 + n for fixed
    /// counter n. Their registers and their bits of shared registers are never changed.
    #[must_use]
    pub const fn reserve(mut self, counters: u64) -> Self {
        self.reserved |= counters;
        self
    }

    /// Gives the time stamp counter's ticks per second. Without it the rate comes from CPUID.
    /// AMD, emulators and many hypervisors do not give it, and reports then show no durations.
    #[must_use]
    pub const fn tsc_rate(mut self, ticks_per_second: fn() -> u64) -> Self {
        self.tsc_rate = Some(ticks_per_second);
        self
    }

    /// Allows last-branch records under a hypervisor, which may fault on their MSRs.
    ///
    /// By default the driver never touches them there, and refuses
    /// [`Flags::LAST_BRANCH`](perfmon_core::Flags::LAST_BRANCH). With this it first asks
    /// `readable` about one of them. A kernel answers by an `RDMSR` whose general protection fault
    /// it recovers from, or with `true` if it knows its hypervisor.
    #[must_use]
    pub const fn probe_msrs_with(mut self, readable: fn(u32) -> bool) -> Self {
        self.readable = Some(readable);
        self
    }

    /// Which last-branch records `cpu` has. Not a stable interface.
    #[doc(hidden)]
    pub fn branch_kind(&self, cpu: &Cpu) -> &'static str {
        match cpu.branches.kind {
            Kind::None => "none",
            Kind::Legacy => "intel-legacy",
            Kind::Architectural => "intel-arch",
            Kind::Amd => "amd-lbrv2",
        }
    }
}

impl<R: Registers> X86<R> {
    fn expect_late(&self, cpu: &mut Cpu, nmis: u32) {
        (cpu.late_nmis, cpu.late_since) = (nmis, self.now());
    }

    #[inline]
    fn unmask_if(&self, cpu: &Cpu, when: Unmask) {
        if cpu.unmask == when {
            cpu.route(&self.registers, lvt::NMI);
        }
    }
}

impl<R: Registers> Pmu for X86<R> {
    type Cpu = Cpu;

    const IDLE: Cpu = Cpu::IDLE;
    const LEAST_TICKS_PER_SECOND: u64 = 1_000_000_000;

    fn probe(&self) -> Result<Cpu, Error> {
        let mut cpu = Cpu::IDLE;
        self.probe_into(&mut cpu).map(|()| cpu)
    }

    fn probe_into(&self, cpu: &mut Cpu) -> Result<(), Error> {
        *cpu = Cpu::IDLE;
        cpu.probe(&self.registers, self.reserved, self.readable)
    }

    fn properties(&self, cpu: &Cpu) -> Properties {
        let Cpu { version, fixed, general, branches, .. } = *cpu;
        let (fixed_counters, counters) = (fixed.present.count_ones(), general.present.count_ones());
        Properties::new(
            Arch::X86_64,
            SourceKind::Pmu,
            version,
            fixed_counters,
            fixed.width,
            counters,
            general.width,
            branches.depth,
        )
    }

    fn encode(&self, cpu: &Cpu, event: &EventConfig) -> Result<Encoding, Error> {
        cpu.encode(event)
    }

    fn begin(&self, cpu: &mut Cpu, plan: Plan) {
        let registers = &self.registers;
        (cpu.planned, cpu.interrupts) = (plan.counters, plan.interrupts);
        bits(cpu.owned).for_each(|counter| cpu.configure(registers, counter, 0));
        if cpu.status_msr != 0 {
            cpu.found_control = registers.read_msr(cpu.control_msr());
            cpu.pause(registers);
            // Firmware may have left counter freezing on, which would stop them at each overflow.
            if cpu.identity.vendor == Vendor::Intel && !cpu.shared && !cpu.identity.virtualized {
                update_msr(registers, msr::DEBUGCTL, debugctl::FREEZE_COUNTERS, 0);
            }
            cpu.active = cpu.owned;
            cpu.overflows(registers);
            cpu.clear_status(registers, cpu.to_clear);
            cpu.active = 0;
        }
        if !plan.branches.is_empty() {
            cpu.branches.start(registers, plan.branches);
        }
        if plan.interrupts {
            cpu.route(registers, lvt::NMI);
        }
    }

    fn program(&self, cpu: &mut Cpu, counter: u32, event: u64) {
        let interrupt = if cpu.interrupts { select::INTERRUPT } else { 0 };
        cpu.configure(&self.registers, counter, event | select::ENABLE | interrupt);
        cpu.active |= 1u64.wrapping_shl(counter);
    }

    fn release(&self, cpu: &mut Cpu, counter: u32) {
        let bit = 1u64.wrapping_shl(counter);
        let overflowed = cpu.overflows(&self.registers) & bit;
        cpu.configure(&self.registers, counter, 0);
        cpu.active &= !bit;
        if overflowed != 0 {
            cpu.clear_status(&self.registers, cpu.to_clear & (bit | !cpu.owned));
            self.expect_late(cpu, cpu.late_nmis.saturating_add(1));
        }
    }

    fn end(&self, cpu: &mut Cpu) {
        if cpu.branches.recording {
            cpu.branches.stop(&self.registers);
        }
        if cpu.status_msr != 0 {
            self.registers
                .write_msr(cpu.control_msr(), cpu.foreign_control | cpu.found_control & cpu.owned);
        }
        if cpu.interrupts {
            // The kernel's own counters still need the entry, which an overflow may have masked.
            cpu.route(&self.registers, if cpu.shared { lvt::NMI } else { lvt::NMI | lvt::MASKED });
        }
    }

    fn width(&self, cpu: &Cpu, counter: u32) -> u32 {
        cpu.bank(counter).width
    }

    #[inline(always)]
    fn load(&self, cpu: &mut Cpu, counter: u32, distance: u64) -> u64 {
        cpu.load(&self.registers, counter, distance)
    }

    #[inline]
    fn read(&self, cpu: &Cpu, counter: u32) -> u64 {
        cpu.count(&self.registers, counter)
    }

    fn pause(&self, cpu: &mut Cpu) {
        cpu.pause(&self.registers);
    }

    fn resume(&self, cpu: &mut Cpu) {
        cpu.resume(&self.registers);
    }

    #[inline(always)]
    fn enter(&self, cpu: &mut Cpu) -> u64 {
        if cpu.branches.recording && cpu.branches.stop_by_hand {
            cpu.branches.switch(&self.registers, false);
        }
        cpu.pause(&self.registers);
        // Not before the pause, or another counter could send an NMI for what this one serves.
        self.unmask_if(cpu, Unmask::OnEntry);
        let overflowed = cpu.overflows(&self.registers);
        if cpu.clears_when_enabled {
            // Before the reload, so that the moment of counting cannot overflow anything.
            let flags = core::mem::take(&mut cpu.to_clear);
            cpu.clear_status(&self.registers, flags);
        }
        // On AMD each overflow sends an NMI of its own, even if this one serves it. It is slow to
        // come, so this one may even be another source's.
        if cpu.identity.vendor == Vendor::Amd && overflowed != 0 {
            cpu.doubtful_until = self.now().wrapping_add(DOUBTFUL_WINDOW);
            if overflowed & overflowed.wrapping_sub(1) != 0 {
                self.expect_late(cpu, overflowed.count_ones() - 1);
            }
        }
        overflowed
    }

    #[inline(always)]
    fn leave(&self, cpu: &mut Cpu) {
        // Only now, because this also lets the branch records move again.
        cpu.clear_status(&self.registers, cpu.to_clear);
        self.unmask_if(cpu, Unmask::BeforeResuming);
        if cpu.branches.recording && cpu.branches.restart_by_hand {
            cpu.branches.switch(&self.registers, true);
        }
        if core::mem::take(&mut cpu.imminent) && cpu.unmask == Unmask::AfterResuming {
            // An overflow before the unmasking would lose its interrupt, and sampling would end.
            // The spurious NMI that this order may cause is the lesser evil, and is claimed.
            self.expect_late(cpu, 1);
            cpu.route(&self.registers, lvt::NMI);
            return cpu.resume(&self.registers);
        }
        cpu.resume(&self.registers);
        self.unmask_if(cpu, Unmask::AfterResuming);
    }

    fn is_late(&self, cpu: &mut Cpu) -> bool {
        let late = cpu.late_nmis != 0 && self.now().wrapping_sub(cpu.late_since) < LATE_WINDOW;
        cpu.late_nmis = if late { cpu.late_nmis - 1 } else { 0 };
        let late = late || self.now() < core::mem::take(&mut cpu.doubtful_until);
        if late && cpu.shared {
            cpu.route(&self.registers, lvt::NMI);
        }
        late
    }

    fn token(&self, cpu: &Cpu) -> u64 {
        let status = match cpu.status_msr {
            msr::GLOBAL_STATUS => token::INTEL_STATUS,
            msr::AMD_GLOBAL_STATUS => token::AMD_STATUS,
            _ => 0,
        };
        cpu.planned | u64::from(cpu.general.width) << token::WIDTH_SHIFT | status
    }

    // An NMI is an edge, so there is nothing to quiet.
    fn hold(&self, token: u64) -> bool {
        let (counters, width) = (token & token::COUNTERS, (token >> token::WIDTH_SHIFT) as u8);
        match token & (token::INTEL_STATUS | token::AMD_STATUS) {
            0 => bits(counters)
                .any(|counter| has_wrapped(self.registers.read_pmc(counter), width.into())),
            token::INTEL_STATUS => self.registers.read_msr(msr::GLOBAL_STATUS) & counters != 0,
            _ => self.registers.read_msr(msr::AMD_GLOBAL_STATUS) & counters != 0,
        }
    }

    fn unhold(&self, _: &mut Cpu) {}

    #[inline]
    fn branches(&self, cpu: &mut Cpu, depth: u32, each: impl FnMut(Branch)) {
        cpu.branches.read(&self.registers, depth, each);
    }

    #[inline]
    fn forget_branches(&self, cpu: &mut Cpu) {
        if cpu.branches.recording {
            cpu.branches.forget(&self.registers);
        }
    }

    #[inline]
    fn now(&self) -> u64 {
        self.registers.timestamp()
    }

    fn ticks_per_second(&self) -> u64 {
        self.tsc_rate.map_or_else(|| cpuid::tsc_rate(&self.registers), |rate| rate())
    }

    fn interrupts_masked(&self) -> bool {
        self.registers.interrupts_masked()
    }

    fn wiring(&self, _: &Cpu) -> &'static str {
        "enable the local APIC, and call Controller::interrupt from the NMI handler (vector 2), \
         with a Context from interrupted_with_flags"
    }
}
