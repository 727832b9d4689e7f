//! Puts events on counters, in turns when there are too few.

use super::session::Session;
use crate::config::Config;
use crate::error::Error;
use crate::format::event::{EventId, Flags};
use crate::source::assign::{Assignment, assign, encode};
use crate::source::driver::{Encoding, Pmu};

impl<P: Pmu> Session<P> {
    /// Works out how and where each event is counted, and leaves its counts as they are.
    #[inline(never)]
    pub(super) fn assign_counters(&mut self, pmu: &P, config: &Config) -> Result<(), Error> {
        let multiplex = config.multiplexing();
        self.slots.len = 0;
        for event in config.counter_events() {
            let event = pmu.substitute(&self.hardware, *event);
            let Encoding { select, counters, id, .. } = encode(pmu, &self.hardware, &event)?;
            let id = id.unwrap_or(EventId::local(self.slots.len.into()));
            if self.slots.iter().any(|slot| slot.id == id) {
                return Err(Error::Duplicate { event: event.event });
            }
            self.slots.len += 1;
            let Some(slot) = self.slots.last_mut() else { break };
            (slot.id, slot.select, slot.rate, slot.flags) = (id, select, event.rate, event.flags);
            let (stacks, timebase) =
                (event.flags.contains(Flags::STACK), event.flags.contains(Flags::TIMEBASE));
            slot.stack_depth = if stacks { config.options.stack_depth } else { 0 };
            slot.assignment = Assignment::new(counters, multiplex && timebase);
        }
        let names = config.counter_events().map(|config| config.event);
        self.sets = assign(&mut self.slots, multiplex).map_err(|refusal| refusal.error(names))?;
        Ok(())
    }

    /// Adds the time since the last call to every event that has a counter.
    pub(super) fn account_time(&mut self, now: u64) {
        let elapsed = now.saturating_sub(core::mem::replace(&mut self.accounted_at, now));
        self.enabled = self.enabled.wrapping_add(elapsed);
        for slot in self.slots.iter_mut().filter(|slot| slot.bit != 0) {
            slot.running = slot.running.wrapping_add(elapsed);
        }
    }

    /// Hands the paused counters to the events of `set`, or takes them from all.
    #[inline(never)]
    pub(super) fn schedule(&mut self, pmu: &P, set: Option<u32>) {
        let bit = set.map_or(0, |set| 1u32.wrapping_shl(set));
        for slot in self.slots.iter_mut().filter(|slot| slot.assignment.sets & bit == 0) {
            slot.schedule_out(pmu, &mut self.hardware);
        }
        for slot in self.slots.iter_mut() {
            if slot.assignment.sets & bit != 0 && slot.bit == 0 {
                slot.schedule_in(pmu, &mut self.hardware, self.throttle.skipped_periods());
            }
        }
    }

    pub(super) fn multiplexes(&self) -> bool {
        self.running && self.sets > 1
    }

    /// Gives the next set its turn.
    pub(super) fn rotate(&mut self, pmu: &P) {
        pmu.pause(&mut self.hardware);
        self.account_time(pmu.now());
        self.set = self.set.wrapping_add(1).checked_rem(self.sets).unwrap_or(0);
        self.schedule(pmu, Some(self.set));
        pmu.resume(&mut self.hardware);
    }
}
