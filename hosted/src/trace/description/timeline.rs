//! Values that change with time or by epoch, for each of many keys.

use hashbrown::HashMap;
use perfmon_core::record::{Data, Record};

/// When a record was made, by the clock and by the kernel's count of ended names.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub time: u64,
    pub epoch: u64,
}

impl Moment {
    /// Only samples and tasks' counts have an epoch.
    #[inline]
    pub fn of(record: &Record<'_>) -> Self {
        let epoch = match &record.data {
            Data::Sample(sample) => sample.epoch,
            Data::TaskCount(count) => count.epoch,
            _ => 0,
        };
        Self { time: record.time, epoch }
    }
}

pub struct Timelines<T>(HashMap<u64, Vec<(u64, T)>>);

impl<T> Default for Timelines<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Copy> Timelines<T> {
    /// Calls for one key come in time order. Of those with one time, the last counts.
    pub fn set(&mut self, key: u64, time: u64, value: T) {
        self.0.entry(key).or_default().push((time, value));
    }

    /// The value at `time`. The first holds before its time too, because a name or mapping is
    /// often reported a little after it takes effect.
    #[inline]
    pub fn at(&self, key: u64, time: u64) -> Option<T> {
        self.entry_at(key, time).map(|(_, value)| value)
    }

    /// The same, with the time at which it was set.
    #[inline]
    pub fn entry_at(&self, key: u64, time: u64) -> Option<(u64, T)> {
        let values = self.0.get(&key)?;
        Some(values[values.partition_point(|(since, _)| *since <= time).saturating_sub(1)])
    }

    /// Since when the value at `time` has held, which for the first is 0.
    pub fn since(&self, key: u64, time: u64) -> u64 {
        let Some(values) = self.0.get(&key) else { return 0 };
        match values.partition_point(|(since, _)| *since <= time) {
            0 | 1 => 0,
            count => values[count - 1].0,
        }
    }

    /// Whether any key has had several values.
    pub fn changes(&self) -> bool {
        self.0.values().any(|values| values.len() > 1)
    }
}
