//! Sampling from a tick that the kernel has already, where there is no PMU.

use crate::config::EventConfig;
use crate::error::Error;
use crate::format::event::{Event, EventId, Flags};
use crate::format::record::{Arch, Properties, SourceKind};
use crate::source::driver::{Encoding, Plan, Pmu};

/// A source for any architecture, whose one event is [`Event::Timer`]: a call of
/// [`Controller::tick`](crate::Controller::tick).
///
/// Call `tick` from an interrupt that the kernel cannot mask, or the samples of masked code land
/// where it unmasks. Use a timer of its own: work that the same timer starts is always seen at the
/// same point.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    now: fn() -> u64,
    ticks_per_second: fn() -> u64,
    period: Option<fn() -> u64>,
}

impl Timer {
    /// Dates samples by the clock `now`, whose rate may be given as 0 if it is not known. Both
    /// are called in the interrupt.
    pub const fn new(now: fn() -> u64, ticks_per_second: fn() -> u64) -> Self {
        Self { now, ticks_per_second, period: None }
    }

    /// Gives the time between two calls of `tick`, in ticks of the clock. It is read at each start.
    ///
    /// A tick that comes late then weighs the periods that have passed, and a report counts the
    /// ticks that were missed. Without it, or with a period of 0, every tick weighs one period.
    #[must_use]
    pub const fn period(self, period: fn() -> u64) -> Self {
        Self { period: Some(period), ..self }
    }
}

/// A counter of ticks in software.
#[derive(Debug)]
pub struct TickCounter {
    value: u64,
    /// [`Flags::OS`] and [`Flags::USER`].
    levels: Flags,
    overflowed: bool,
    /// In ticks of the clock, or 0 if it is not known.
    period: u64,
    /// When the next tick should come.
    due: u64,
}

impl TickCounter {
    pub(crate) fn start(&mut self, period: Option<fn() -> u64>, now: u64) {
        self.period = period.map_or(0, |period| period());
        self.due = now.wrapping_add(self.period);
    }

    /// Counts `ticks` calls, or the periods that have passed by `now` if those are more. Says
    /// whether the counter has overflowed.
    #[inline]
    pub(crate) fn count(&mut self, ticks: u32, user: bool, now: impl FnOnce() -> u64) -> bool {
        let mut ticks = ticks.into();
        if self.period != 0 {
            ticks = self.periods_until(now()).max(ticks);
        }
        if self.levels.contains(if user { Flags::USER } else { Flags::OS }) {
            (self.value, self.overflowed) = self.value.overflowing_add(ticks);
        }
        self.overflowed
    }

    /// Keeps to the timer's phase, so that a late tick and the punctual one after it add up to the
    /// time that has passed. A tick is never early, so one that seems to be corrects the phase.
    #[inline]
    fn periods_until(&mut self, now: u64) -> u64 {
        let late = now.checked_sub(self.due);
        let periods = late.and_then(|late| late.checked_div(self.period)).unwrap_or(0);
        let periods = periods.saturating_add(1);
        self.due = self.due.min(now).wrapping_add(periods.wrapping_mul(self.period));
        periods
    }
}

impl Pmu for Timer {
    type Cpu = TickCounter;

    const IDLE: TickCounter =
        TickCounter { value: 0, levels: Flags::empty(), overflowed: false, period: 0, due: 0 };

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

    fn begin(&self, cpu: &mut TickCounter, _: Plan) {
        cpu.start(self.period, self.now());
    }

    fn program(&self, cpu: &mut TickCounter, _: u32, select: u64) {
        cpu.levels = Flags::from_bits_truncate(select as u32);
    }

    fn release(&self, cpu: &mut TickCounter, _: u32) {
        *cpu = Self::IDLE;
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

    #[inline]
    fn tick(&self, cpu: &mut TickCounter, ticks: u32, user: bool) -> bool {
        cpu.count(ticks, user, || self.now())
    }

    #[inline]
    fn now(&self) -> u64 {
        (self.now)()
    }

    fn ticks_per_second(&self) -> u64 {
        (self.ticks_per_second)()
    }

    fn wiring(&self, _: &TickCounter) -> &'static str {
        "call Controller::tick from the timer's interrupt handler. If interrupts are masked now, \
         unmask them and test again"
    }
}

/// No driver's token has every bit set.
pub(crate) const TOKEN: u64 = u64::MAX;
