//! Gives each event a counter, and takes turns when there are too few.

use super::{Session, Slot, used};
use crate::config::{Config, EventConfig};
use crate::error::Error;
use crate::format::buffer::layout::{fuchsia_word, kind};
use crate::format::event::{EventId, Flags};
use crate::linked;
use crate::source::driver::{Encoding, Pmu};

/// The driver's encoding of `event`, if its rate is one that the hardware allows.
#[inline(always)]
pub(crate) fn encode<P: Pmu>(
    pmu: &P,
    cpu: &P::Cpu,
    event: &EventConfig,
) -> Result<Encoding, Error> {
    let encoding = pmu.encode(cpu, event)?;
    if (1..encoding.min_rate).contains(&event.rate) {
        let EventConfig { event, rate, .. } = *event;
        return Err(Error::RateTooLow { event, rate, minimum: encoding.min_rate });
    }
    Ok(encoding)
}

/// The highest of `free`: fixed counters are numbered last, and the low ones count the most events.
pub(crate) fn pick_counter(free: u64) -> Option<u32> {
    free.checked_ilog2()
}

impl<P: Pmu> Session<P> {
    /// Fills in how each event is counted, and leaves its counts as they are.
    pub(super) fn encode_events(&mut self, pmu: &P, config: &Config) -> Result<(), Error> {
        self.len = 0;
        for event in config.events() {
            let event = pmu.substitute(&self.hardware, event.as_linked());
            let Encoding { select, counters: allowed, id, .. } =
                encode(pmu, &self.hardware, &event)?;
            let id = id.unwrap_or(EventId::local(self.len as u16));
            if used(&mut self.slots, self.len).iter().any(|slot| slot.id == id) {
                return Err(Error::Duplicate { event: event.event });
            }
            if let Some(slot) = self.slots.get_mut(self.len) {
                (slot.id, slot.select, slot.allowed) = (id, select, allowed);
                (slot.rate, slot.flags, slot.rounds) = (event.rate, event.flags, 0);
                slot.pc_word = fuchsia_word(kind::PC, id.0);
                let stacks = event.flags.contains(Flags::STACK);
                slot.stack_depth = if stacks { config.options.stack_depth } else { 0 };
                self.len += 1;
            }
        }
        Ok(())
    }

    /// Places each event in the first round that has a counter for it.
    pub(super) fn assign_counters(&mut self, config: &Config) -> Result<(), Error> {
        let slots = used(&mut self.slots, self.len);
        let multiplex = linked::MULTIPLEXING.is_used() && config.options.multiplex;
        // The events with the fewest choices choose first. The timebase never loses its counter,
        // so it goes before all when there are turns to take.
        let pinned = |slot: &Slot| multiplex && slot.flags.contains(Flags::TIMEBASE);
        let urgency = |slot: &Slot| if pinned(slot) { 0 } else { choices(slot.allowed) };
        self.rounds = 1;
        while let Some(((index, slot), event)) = (slots.iter().enumerate().zip(config.events()))
            .filter(|((_, slot), _)| slot.rounds == 0)
            .min_by_key(|((_, slot), _)| urgency(slot))
        {
            let place = (0..if multiplex { u32::BITS } else { 1 }).find_map(|round| {
                Some((round, pick_counter(slot.allowed & !taken(slots, round))?))
            });
            let Some((round, counter)) = place else {
                let (event, counters) = (event.as_linked().event, choices(slot.allowed));
                return Err(Error::NoCounter { event, counters });
            };
            if let Some(slot) = slots.get_mut(index) {
                (slot.counter, slot.rounds) = (counter, if pinned(slot) { !0 } else { 1 << round });
            }
            self.rounds = self.rounds.max(round + 1);
        }
        if multiplex {
            keep_idle_counters(slots, self.rounds);
        }
        Ok(())
    }

    /// Adds the time since the last call to every event that has a counter.
    pub(super) fn account_time(&mut self, now: u64) {
        let elapsed = now.saturating_sub(core::mem::replace(&mut self.accounted_at, now));
        self.enabled += elapsed;
        for slot in used(&mut self.slots, self.len).iter_mut().filter(|slot| slot.bit != 0) {
            slot.running += elapsed;
        }
    }

    /// Hands the paused counters to the events of `rounds`, a mask with one bit or none.
    #[inline(never)]
    pub(super) fn mount_round(&mut self, pmu: &P, rounds: u32) {
        let slots = used(&mut self.slots, self.len);
        for slot in slots.iter_mut().filter(|slot| slot.rounds & rounds == 0) {
            slot.unmount(pmu, &mut self.hardware);
        }
        for slot in slots.iter_mut().filter(|slot| slot.rounds & rounds != 0 && slot.bit == 0) {
            slot.mount(pmu, &mut self.hardware, self.throttle.skipped_periods());
        }
    }

    pub fn takes_turns(&self) -> bool {
        linked::MULTIPLEXING.is_used() && self.running && self.rounds > 1
    }

    pub fn rotate(&mut self, pmu: &P) {
        pmu.pause(&mut self.hardware);
        self.account_time(pmu.now());
        self.round = if self.round + 1 < self.rounds { self.round + 1 } else { 0 };
        self.mount_round(pmu, 1u32.wrapping_shl(self.round));
        pmu.resume(&mut self.hardware);
    }
}

/// Out of line, because a kernel's target may have no instruction for it.
#[inline(never)]
fn choices(allowed: u64) -> u32 {
    allowed.count_ones()
}

/// Bits of the counters that are in use in `round`.
fn taken(slots: &[Slot], round: u32) -> u64 {
    let bit =
        |slot: &Slot| u64::from(slot.rounds.wrapping_shr(round) & 1).wrapping_shl(slot.counter);
    slots.iter().fold(0, |taken, slot| taken | bit(slot))
}

/// Lets each event keep its counter through the rounds in which no other needs it.
fn keep_idle_counters(slots: &mut [Slot], rounds: u32) {
    for round in 0..rounds {
        let mut taken = taken(slots, round);
        for slot in slots.iter_mut() {
            let bit = 1u64.wrapping_shl(slot.counter);
            slot.rounds |= u32::from(taken & bit == 0).wrapping_shl(round);
            taken |= bit;
        }
    }
}
