//! Sampling from a tick that the kernel has already, where there is no PMU.

use crate::driver::{Encoding, Plan, Pmu};
use crate::record::{Arch, Properties, SourceKind};
use crate::{Error, Event, EventConfig, EventId, Flags};

/// A source for any architecture, whose one event is [`Event::Timer`]: a call of
/// [`Controller::tick`](crate::Controller::tick).
///
/// It cannot see code that runs with the timer's interrupt masked, and work that the same timer
/// starts is always seen at the same point.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    now: fn() -> u64,
    ticks_per_second: fn() -> u64,
}

impl Timer {
    /// Dates samples by the clock `now`, whose rate may be given as 0 if it is not known. Both
    /// are called in the interrupt.
    pub const fn new(now: fn() -> u64, ticks_per_second: fn() -> u64) -> Self {
        Self { now, ticks_per_second }
    }
}

/// A counter of ticks in software.
#[derive(Debug)]
pub struct TickCounter {
    value: u64,
    /// [`Flags::OS`] and [`Flags::USER`].
    levels: Flags,
    overflowed: bool,
}

impl Pmu for Timer {
    type Cpu = TickCounter;

    const IDLE: TickCounter = TickCounter { value: 0, levels: Flags::empty(), overflowed: false };

    fn probe(&self) -> Result<TickCounter, Error> {
        Ok(Self::IDLE)
    }

    fn properties(&self, _: &TickCounter) -> Properties {
        Properties::new(Arch::TARGET, SourceKind::Timer, 0, 1, 64, 0, 0, 0)
    }

    fn encode(&self, _: &TickCounter, config: &EventConfig) -> Result<Encoding, Error> {
        let EventConfig { event, flags, .. } = *config;
        let reason = match event {
            Event::Timer if flags.contains(Flags::LAST_BRANCH) => {
                "the timer source records no branches"
            }
            Event::Timer => {
                return Ok(Encoding {
                    id: Some(EventId::TIMER),
                    ..Encoding::new(flags.bits().into(), 1)
                });
            }
            _ => "there is no PMU to count it; the timer source counts only `timer`",
        };
        Err(Error::Unsupported { event, reason })
    }

    fn begin(&self, _: &mut TickCounter, _: Plan) {}

    fn program(&self, cpu: &mut TickCounter, _: u32, select: u64) {
        cpu.levels = Flags::from_bits_truncate(select as u32);
    }

    fn release(&self, cpu: &mut TickCounter, _: u32) {
        *cpu = Self::IDLE;
    }

    fn end(&self, _: &mut TickCounter) {}

    fn width(&self, _: &TickCounter, _: u32) -> u32 {
        64
    }

    #[inline]
    fn load(&self, cpu: &mut TickCounter, _: u32, distance: u64) -> u64 {
        cpu.value = distance.wrapping_neg();
        cpu.value
    }

    #[inline]
    fn read(&self, cpu: &TickCounter, _: u32) -> u64 {
        cpu.value
    }

    // It counts in `tick` alone, so there is nothing to pause.
    fn pause(&self, _: &mut TickCounter) {}

    #[inline]
    fn resume(&self, _: &mut TickCounter) {}

    #[inline]
    fn enter(&self, cpu: &mut TickCounter) -> u64 {
        core::mem::take(&mut cpu.overflowed).into()
    }

    fn token(&self, _: &TickCounter) -> u64 {
        TOKEN
    }

    fn hold(&self, _: u64) -> bool {
        false
    }

    fn unhold(&self, _: &mut TickCounter) {}

    #[inline]
    fn tick(&self, cpu: &mut TickCounter, ticks: u32, user: bool) -> bool {
        if cpu.levels.contains(if user { Flags::USER } else { Flags::OS }) {
            (cpu.value, cpu.overflowed) = cpu.value.overflowing_add(ticks.into());
        }
        cpu.overflowed
    }

    #[inline]
    fn now(&self) -> u64 {
        (self.now)()
    }

    fn ticks_per_second(&self) -> u64 {
        (self.ticks_per_second)()
    }

    fn wiring(&self, _: &TickCounter) -> &'static str {
        "call Controller::tick from the timer's interrupt handler, and enable interrupts"
    }
}

/// No driver's token has every bit set.
pub(crate) const TOKEN: u64 = u64::MAX;
