//! The seam between the controller and a source of overflow interrupts.
//!
//! A kernel needs this only to write a driver of its own. The controller does all the arithmetic
//! (periods, skid, totals, rotation and throttling), so a driver only moves bits to and from
//! registers. [`impl_source!`](crate::impl_source) makes it fit for a
//! [`Profiler`](crate::Profiler).

use crate::config::EventConfig;
use crate::error::Error;
use crate::format::event::{EventId, Flags};
use crate::format::record::{Branch, Properties};

/// How a driver counts one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoding {
    /// The driver's own bits, which come back in [`Pmu::program`].
    pub select: u64,
    /// A bit for each counter that can count it and is not reserved. Higher ones are tried first.
    pub counters: u64,
    /// The id that Fuchsia gives the event, if any.
    pub id: Option<EventId>,
    /// The lowest rate that the hardware can sample it at.
    pub min_rate: u32,
}

impl Encoding {
    /// An event with no id of its own, which can be sampled at any rate.
    pub const fn new(select: u64, counters: u64) -> Self {
        Self { select, counters, id: None, min_rate: 1 }
    }
}

/// What a collection is going to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// A bit for each counter that will be programmed.
    pub counters: u64,
    /// Whether overflows interrupt.
    pub interrupts: bool,
    /// Where to record branches: [`Flags::OS`], [`Flags::USER`], both, or nowhere.
    pub branches: Flags,
}

/// A source of counts and overflow interrupts.
///
/// One value serves all CPUs, and what differs between them lives in [`Cpu`](Self::Cpu). Every
/// call is about the CPU that it runs on. Counters are numbered from 0 to 63 as the driver likes.
///
/// A driver has to write the eleven methods of the middle column. The others have defaults that
/// suit 64-bit counters with an edge-triggered interrupt.
///
/// | When | Required | Optional |
/// |---|---|---|
/// | Finding out | [`probe`], [`properties`], [`encode`] | [`width`], [`can_sample`], [`cycle_counter`], [`substitute`] |
/// | At the start | [`program`] and [`load`] for each counter, then [`resume`] | [`begin`] before them |
/// | In an interrupt | [`enter`], then [`read`] and [`load`] for each overflow | [`leave`] after them, [`is_late`] |
/// | At the stop | [`pause`], then [`release`] for each counter | [`end`] after them |
/// | Before it reads counters that run | | [`synchronize`] |
/// | For the time | [`now`] | [`ticks_per_second`] |
/// | In an interrupt that lands inside another call | | [`token`], [`hold`], [`unhold`] |
/// | For last branches | | [`branches`], [`forget_branches`] |
/// | For counting in software | | [`tick`] |
/// | For the self-test | | [`wiring`], [`interrupts_masked`] |
///
/// # Duties
/// All but the first and the last row may run in an NMI, so they must not panic, lock or wait. A
/// driver that breaks a rule gives a wrong profile, and never undefined behaviour.
///
/// [`probe`]: Self::probe
/// [`properties`]: Self::properties
/// [`encode`]: Self::encode
/// [`width`]: Self::width
/// [`can_sample`]: Self::can_sample
/// [`cycle_counter`]: Self::cycle_counter
/// [`substitute`]: Self::substitute
/// [`program`]: Self::program
/// [`load`]: Self::load
/// [`resume`]: Self::resume
/// [`begin`]: Self::begin
/// [`enter`]: Self::enter
/// [`read`]: Self::read
/// [`leave`]: Self::leave
/// [`is_late`]: Self::is_late
/// [`pause`]: Self::pause
/// [`release`]: Self::release
/// [`end`]: Self::end
/// [`synchronize`]: Self::synchronize
/// [`now`]: Self::now
/// [`ticks_per_second`]: Self::ticks_per_second
/// [`token`]: Self::token
/// [`hold`]: Self::hold
/// [`unhold`]: Self::unhold
/// [`branches`]: Self::branches
/// [`forget_branches`]: Self::forget_branches
/// [`tick`]: Self::tick
/// [`wiring`]: Self::wiring
/// [`interrupts_masked`]: Self::interrupts_masked
pub trait Pmu {
    /// What the driver knows about one CPU.
    type Cpu: Send;

    /// A CPU that has not been probed. Make it all zero bytes, or the kernel's buffers will take
    /// up room in its image.
    const IDLE: Self::Cpu;

    /// What the throttle assumes where [`ticks_per_second`](Self::ticks_per_second) is unknown.
    #[doc(hidden)]
    const LEAST_TICKS_PER_SECOND: u64 = 0;

    // Finding out.

    /// Finds out what this CPU has. It leaves no counter changed.
    fn probe(&self) -> Result<Self::Cpu, Error>;

    /// The same in place, which keeps copies of a large state off a small stack. After an error,
    /// `cpu` is not used until a probe succeeds.
    #[doc(hidden)]
    #[inline]
    fn probe_into(&self, cpu: &mut Self::Cpu) -> Result<(), Error> {
        self.probe().map(|probed| *cpu = probed)
    }

    /// What the probe found. Start from `Properties::default()`.
    fn properties(&self, cpu: &Self::Cpu) -> Properties;

    /// Whether it can interrupt at an overflow of its cycles. If not, [`OrTimer`](crate::OrTimer)
    /// samples from the timer, and only counts with it.
    fn can_sample(&self, _cpu: &Self::Cpu) -> bool {
        true
    }

    /// Says, after a probe, that no event is going to be sampled.
    #[doc(hidden)]
    fn only_count(&self, _cpu: &mut Self::Cpu) {}

    /// How to count `event`, or why that is impossible.
    fn encode(&self, cpu: &Self::Cpu, event: &EventConfig) -> Result<Encoding, Error>;

    /// The number of bits after which `counter` wraps.
    fn width(&self, _cpu: &Self::Cpu, _counter: u32) -> u32 {
        u64::BITS
    }

    /// The counter that [`Event::Cycles`](crate::Event::Cycles) gets when it is alone, if that is
    /// the same on every CPU. The interrupt's fast path is then compiled for it.
    fn cycle_counter(&self) -> Option<u32> {
        None
    }

    /// The event to collect in place of `event`.
    fn substitute(&self, _cpu: &Self::Cpu, event: EventConfig) -> EventConfig {
        event
    }

    // Starting and stopping.

    /// Stops and clears every counter that is not reserved, whatever state it is in.
    fn begin(&self, _cpu: &mut Self::Cpu, _plan: Plan) {}

    /// Gives a free counter an event. It counts from the next `resume`.
    fn program(&self, cpu: &mut Self::Cpu, counter: u32, select: u64);

    /// Sets a paused counter to overflow after `distance` events, or as near to that as it can,
    /// and returns the value that it now reads as.
    fn load(&self, cpu: &mut Self::Cpu, counter: u32, distance: u64) -> u64;

    /// Lets the programmed counters count.
    fn resume(&self, cpu: &mut Self::Cpu);

    /// Stops the programmed counters.
    fn pause(&self, cpu: &mut Self::Cpu);

    /// Takes a paused counter's event away, with any overflow that it has flagged.
    fn release(&self, cpu: &mut Self::Cpu, counter: u32);

    /// Leaves the hardware quiet for its next owner.
    fn end(&self, _cpu: &mut Self::Cpu) {}

    // The interrupt.

    /// Begins an interrupt: pauses, then returns and clears the programmed counters' overflows.
    fn enter(&self, cpu: &mut Self::Cpu) -> u64;

    /// The counter's value. Bits above its width are ignored.
    fn read(&self, cpu: &Self::Cpu, counter: u32) -> u64;

    /// Keeps the next [`read`](Self::read) of a running counter from overtaking earlier code.
    fn synchronize(&self) {}

    /// Ends an interrupt: resumes, ready for the next one.
    fn leave(&self, cpu: &mut Self::Cpu) {
        self.resume(cpu);
    }

    /// [`enter`](Self::enter) for the fast path. A driver whose general case would make that path
    /// save registers may return `None` before it touches anything, which takes the slow path.
    #[doc(hidden)]
    #[inline(always)]
    fn enter_fast(&self, cpu: &mut Self::Cpu) -> Option<u64> {
        Some(self.enter(cpu))
    }

    /// [`leave`](Self::leave) after `enter_fast`.
    #[doc(hidden)]
    #[inline(always)]
    fn leave_fast(&self, cpu: &mut Self::Cpu) {
        self.leave(cpu);
    }

    /// Whether an interrupt that found no overflow is still ours, because it comes late for one
    /// that has been served. This may be called on an [`IDLE`](Self::IDLE) CPU.
    fn is_late(&self, _cpu: &mut Self::Cpu) -> bool {
        false
    }

    // The time.

    /// The time. It must not go backwards, and should agree between CPUs.
    fn now(&self) -> u64;

    /// The rate of [`now`](Self::now), or 0 if unknown.
    fn ticks_per_second(&self) -> u64 {
        0
    }

    // An interrupt that lands inside another call, which has the `Cpu`.

    /// What [`hold`](Self::hold) needs to know, between `begin` and `end`. It is never 0.
    fn token(&self, _cpu: &Self::Cpu) -> u64 {
        1
    }

    /// Keeps the interrupt from firing again at once, leaves its overflows flagged, and says
    /// whether there are any. A level-triggered interrupt needs this, or it would never end.
    fn hold(&self, _token: u64) -> bool {
        true
    }

    /// Undoes [`hold`](Self::hold), once the overflows have been served.
    fn unhold(&self, _cpu: &mut Self::Cpu) {}

    // Last branches.

    /// Passes on up to `depth` branches, newest first, between `enter` and `leave`.
    fn branches(&self, _cpu: &mut Self::Cpu, _depth: u32, _each: impl FnMut(Branch)) {}

    /// Drops the recorded branches, because another task is about to run.
    fn forget_branches(&self, _cpu: &mut Self::Cpu) {}

    // Counting in software.

    /// The kernel's timer has ticked `ticks` times. Says whether that made a counter overflow.
    fn tick(&self, _cpu: &mut Self::Cpu, _ticks: u32, _user: bool) -> bool {
        false
    }

    // The self-test.

    /// What a kernel has to do for overflow interrupts to reach the controller.
    fn wiring(&self, _cpu: &Self::Cpu) -> &'static str {
        "route the counters' interrupt to this CPU, and call `interrupt` from its handler"
    }

    /// Whether the caller has ordinary interrupts masked, if the driver can tell. The self-test
    /// asks when no interrupt has come.
    fn interrupts_masked(&self) -> bool {
        false
    }
}

/// The numbers of the bits that are set in `mask`, lowest first. Not a stable interface.
#[doc(hidden)]
#[inline]
pub fn bits(mut mask: u64) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros());
        mask &= mask.wrapping_sub(1);
        bit
    })
}
