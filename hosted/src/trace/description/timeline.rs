//! Values that change with time, for each of many keys.

use hashbrown::HashMap;

pub struct Timelines<T>(HashMap<u64, Vec<(u64, T)>>);

impl<T> Default for Timelines<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Copy> Timelines<T> {
    /// Calls for one key come in time order.
    pub fn set(&mut self, key: u64, time: u64, value: T) {
        self.0.entry(key).or_default().push((time, value));
    }

    /// The value at `time`. The first holds before its time too, because a name or mapping is
    /// often reported a little after it takes effect.
    #[inline]
    pub fn at(&self, key: u64, time: u64) -> Option<T> {
        self.entry_at(key, time).map(|(_, value)| value)
    }

    /// Since when the value at `time` has held, and the value.
    #[inline]
    pub fn entry_at(&self, key: u64, time: u64) -> Option<(u64, T)> {
        let values = self.0.get(&key)?;
        let index = values.partition_point(|(since, _)| *since <= time).saturating_sub(1);
        Some((if index == 0 { 0 } else { values[index].0 }, values[index].1))
    }
}
