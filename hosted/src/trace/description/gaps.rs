//! Where a change of names may be missing from a trace.
//!
//! A kernel whose catalog is full puts names among its samples, where they can be lost with them.
//! The name before a lost one must not take its samples.

use hashbrown::HashMap;
use perfmon_core::record::{Data, LossCause, Record};

use super::timeline::Moment;

#[derive(Default)]
pub struct Gaps {
    /// The first epoch in which a change may be missing.
    pub(super) first_epoch: Option<u64>,
    /// The first and last time at which one may be, for names that go by time.
    pub(super) times: Option<(u64, u64)>,
    last_samples: HashMap<Option<u32>, Moment>,
}

impl Gaps {
    /// Takes the trace's data, in order.
    pub fn add(&mut self, record: &Record<'_>) {
        match &record.data {
            Data::Sample(_) => _ = self.last_samples.insert(record.cpu, Moment::of(record)),
            Data::Loss(loss) if loss.others != 0 => {
                let before = self.last_samples.get(&record.cpu).copied().unwrap_or_default();
                // With epochs, the kernel itself reports a change that found no room.
                if loss.cause == LossCause::Overwritten {
                    self.add_epoch(before.epoch);
                }
                let after =
                    if loss.cause == LossCause::Overwritten { record.time } else { u64::MAX };
                self.add_times(before.time, after);
            }
            _ => {}
        }
    }

    /// Anything may have been in a damaged part.
    pub fn add_damage(&mut self) {
        self.add_epoch(0);
        self.add_times(0, u64::MAX);
    }

    pub(super) fn add_epoch(&mut self, epoch: u64) {
        self.first_epoch = Some(self.first_epoch.map_or(epoch, |first| first.min(epoch)));
    }

    fn add_times(&mut self, from: u64, to: u64) {
        let (first, last) = self.times.unwrap_or((from, to));
        self.times = Some((first.min(from), last.max(to)));
    }
}

/// The times between which changes of names that go by time may be missing.
#[derive(Clone, Copy, Default)]
pub(super) struct TimeGap(pub Option<(u64, u64)>);

impl TimeGap {
    /// Whether a value that was set at `since`, if ever, may not be the one at `time`.
    #[inline]
    pub fn hides(self, since: Option<u64>, time: u64) -> bool {
        self.0.is_some_and(|(from, to)| {
            time >= from && since.is_none_or(|since| since <= to || time < since)
        })
    }
}
