//! Keeps a lost interrupt from ending the sampling.
//!
//! A counter that has overflowed does not do so again, and its interrupt may stay masked until it
//! is served. So ticks and task switches look for a sample that is overdue, and have the counter
//! overflow once more. They write no sample themselves, which would hide a handler that is broken.

use super::session::Session;
use super::slot::Slot;
use crate::source::driver::Pmu;

impl<P: Pmu> Session<P> {
    /// Whether a sample has been overdue since the last call, given each event's `total`. At the
    /// first call that finds one, its interrupt may still be on its way.
    #[inline(always)]
    pub(super) fn has_stalled(&mut self, total: impl Fn(&Slot, &P::Cpu) -> u64) -> bool {
        let (mut overdue, mut progress) = (false, 0_u64);
        for slot in self.slots.iter().filter(|slot| self.running && slot.rate != 0) {
            let skipped = self.throttle.skipped_periods().saturating_mul(slot.rate.into());
            overdue |= total(slot, &self.hardware).saturating_sub(skipped) >= slot.due;
            progress = progress.wrapping_add(slot.due);
        }
        core::mem::replace(&mut self.overdue_at, overdue.then_some(progress)) == Some(progress)
            && overdue
    }

    /// Goes through an interrupt's steps, and leaves what is overdue to overflow at its next event.
    #[cold]
    #[inline(never)]
    pub(super) fn raise_again(&mut self, pmu: &P) {
        pmu.enter(&mut self.hardware);
        for slot in self.slots.iter_mut().filter(|slot| slot.bit != 0) {
            let total = slot.current(pmu, &self.hardware);
            slot.rearm(pmu, &mut self.hardware, total, 0);
        }
        pmu.leave(&mut self.hardware);
    }
}
