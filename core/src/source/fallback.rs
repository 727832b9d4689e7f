//! A PMU where there is one, and the timer where there is none.

use crate::config::EventConfig;
use crate::error::Error;
use crate::format::event::Event;
use crate::format::record::{Branch, Properties};
use crate::source::driver::{Encoding, Plan, Pmu};
use crate::source::timer::Timer;
use crate::source::timer::{TOKEN, TickCounter};

/// Uses the driver `P` on each CPU where it can sample, and the [`Timer`] on the others.
///
/// There, a sampled [`Event::Cycles`] becomes a sample at every
/// [`tick`](crate::Controller::tick), and the trace says so. Any other event is refused. A PMU that
/// counts but cannot sample still serves a configuration in which no event has a rate.
#[derive(Clone, Copy, Debug)]
pub struct OrTimer<P> {
    pmu: P,
    period: Option<fn() -> u64>,
}

impl<P: Pmu> OrTimer<P> {
    /// Falls back from `pmu`, whose clock dates the samples either way.
    pub const fn new(pmu: P) -> Self {
        Self { pmu, period: None }
    }

    /// Gives the time between two calls of `tick` on the driver's clock, as [`Timer::period`] does.
    #[must_use]
    pub const fn period(mut self, period: fn() -> u64) -> Self {
        self.period = Some(period);
        self
    }
}

/// Never asked for the time.
const TIMER: Timer = Timer::new(|| 0, || 0);

/// Not an enumeration, whose tag might make the idle state other than all zeros.
#[derive(Debug)]
pub struct EitherCpu<C> {
    uses_timer: bool,
    has_pmu: bool,
    pmu: C,
    timer: TickCounter,
}

/// Defines methods that go to whichever source the CPU uses.
macro_rules! either {
    ($(fn $name:ident(cpu: &$($mutable:ident)? $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(&self, cpu: &$($mutable)? Self::Cpu $(, $argument: $type)*) $(-> $result)? {
            if cpu.uses_timer {
                TIMER.$name(&$($mutable)? cpu.timer $(, $argument)*)
            } else {
                self.pmu.$name(&$($mutable)? cpu.pmu $(, $argument)*)
            }
        }
    )*};
}

impl<P: Pmu> Pmu for OrTimer<P> {
    type Cpu = EitherCpu<P::Cpu>;

    const IDLE: Self::Cpu =
        EitherCpu { uses_timer: false, has_pmu: false, pmu: P::IDLE, timer: Timer::IDLE };
    const LEAST_TICKS_PER_SECOND: u64 = P::LEAST_TICKS_PER_SECOND;

    fn probe(&self) -> Result<Self::Cpu, Error> {
        let mut cpu = Self::IDLE;
        self.probe_into(&mut cpu).map(|()| cpu)
    }

    #[inline]
    fn probe_into(&self, cpu: &mut Self::Cpu) -> Result<(), Error> {
        (cpu.has_pmu, cpu.timer) = (self.pmu.probe_into(&mut cpu.pmu).is_ok(), Timer::IDLE);
        cpu.uses_timer = !(cpu.has_pmu && self.pmu.can_sample(&cpu.pmu));
        Ok(())
    }

    fn only_count(&self, cpu: &mut Self::Cpu) {
        cpu.uses_timer = !cpu.has_pmu;
    }

    either! {
        fn properties(cpu: &) -> Properties;
        fn encode(cpu: &, event: &EventConfig) -> Result<Encoding, Error>;
        fn program(cpu: &mut, counter: u32, select: u64);
        fn release(cpu: &mut, counter: u32);
        fn end(cpu: &mut);
        fn width(cpu: &, counter: u32) -> u32;
        fn load(cpu: &mut, counter: u32, distance: u64) -> u64;
        fn read(cpu: &, counter: u32) -> u64;
        fn pause(cpu: &mut);
        fn resume(cpu: &mut);
        fn enter(cpu: &mut) -> u64;
        fn leave(cpu: &mut);
        fn enter_fast(cpu: &mut) -> Option<u64>;
        fn leave_fast(cpu: &mut);
        fn is_late(cpu: &mut) -> bool;
        fn token(cpu: &) -> u64;
        fn unhold(cpu: &mut);
        fn branches(cpu: &mut, depth: u32, each: impl FnMut(Branch));
        fn forget_branches(cpu: &mut);
        fn wiring(cpu: &) -> &'static str;
    }

    fn begin(&self, cpu: &mut Self::Cpu, plan: Plan) {
        match cpu.uses_timer {
            true => cpu.timer.start(self.period, self.now()),
            false => self.pmu.begin(&mut cpu.pmu, plan),
        }
    }

    #[inline(always)]
    fn tick(&self, cpu: &mut Self::Cpu, ticks: u32, user: bool) -> bool {
        match cpu.uses_timer {
            true => cpu.timer.count(ticks, user, || self.now()),
            false => self.pmu.tick(&mut cpu.pmu, ticks, user),
        }
    }

    #[inline(always)]
    fn synchronize(&self) {
        self.pmu.synchronize();
    }

    fn interrupts_masked(&self) -> bool {
        self.pmu.interrupts_masked()
    }

    fn hold(&self, token: u64) -> bool {
        token != TOKEN && self.pmu.hold(token)
    }

    fn substitute(&self, cpu: &Self::Cpu, event: EventConfig) -> EventConfig {
        if cpu.uses_timer && event.event == Event::Cycles && event.rate != 0 {
            return EventConfig { event: Event::Timer, rate: 1, ..event };
        }
        self.pmu.substitute(&cpu.pmu, event)
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        self.pmu.now()
    }

    fn ticks_per_second(&self) -> u64 {
        self.pmu.ticks_per_second()
    }
}
