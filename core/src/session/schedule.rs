//! Gives each event a counter, and takes turns when there are too few.

use super::{Session, Slot, used};
use crate::buffer::layout::{fuchsia_word, kind};
use crate::driver::{Encoding, Pmu};
use crate::{Config, Error, EventConfig, EventId, Flags};

/// The driver's encoding of `event`, if its rate is one that the hardware allows.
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
            let event = pmu.substitute(&self.hardware, *event);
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
                self.len += 1;
            }
        }
        Ok(())
    }

    /// Places each event in the first round that has a counter for it.
    pub(super) fn assign_counters(&mut self, config: &Config) -> Result<(), Error> {
        let slots = used(&mut self.slots, self.len);
        let mut taken = [0u64; Config::MAX_EVENTS];
        let rounds = if config.options.multiplex { taken.len() } else { 1 };
        // The events with the fewest choices choose first. The timebase never loses its counter,
        // so it goes before all when there are turns to take.
        let pinned = |slot: &Slot| rounds > 1 && slot.flags.contains(Flags::TIMEBASE);
        self.rounds = 1;
        while let Some((slot, event)) = (slots.iter_mut().zip(config.events()))
            .filter(|(slot, _)| slot.rounds == 0)
            .min_by_key(|(slot, _)| if pinned(slot) { 0 } else { slot.allowed.count_ones() })
        {
            let mut places = (0..).zip(taken.iter().take(rounds));
            let place = places
                .find_map(|(round, taken)| Some((round, pick_counter(slot.allowed & !taken)?)));
            let Some((round, counter)) = place else {
                return Err(Error::NoCounter {
                    event: event.event,
                    counters: slot.allowed.count_ones(),
                });
            };
            (slot.counter, slot.rounds) = (counter, if pinned(slot) { !0 } else { 1 << round });
            self.rounds = self.rounds.max(round + 1);
            take(&mut taken, slot, slot.rounds);
        }
        // An event also keeps its counter through the rounds in which no other needs it.
        for slot in slots {
            take(&mut taken, slot, !0);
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
        self.running && self.rounds > 1
    }

    pub fn rotate(&mut self, pmu: &P) {
        pmu.pause(&mut self.hardware);
        self.account_time(pmu.now());
        self.round = if self.round + 1 < self.rounds { self.round + 1 } else { 0 };
        self.mount_round(pmu, 1u32.wrapping_shl(self.round));
        pmu.resume(&mut self.hardware);
    }
}

/// Gives `slot` its counter in each of `rounds` where that is free.
#[inline(never)]
fn take(taken: &mut [u64], slot: &mut Slot, rounds: u32) {
    let bit = 1u64.wrapping_shl(slot.counter);
    for (round, taken) in (0..u32::BITS).zip(taken) {
        if rounds >> round & 1 != 0 && *taken & bit == 0 {
            *taken |= bit;
            slot.rounds |= 1 << round;
        }
    }
}
