//! Works out in which epochs each of a kernel's names and images holds.

use std::hash::Hash;

use hashbrown::HashMap;
use indexmap::IndexMap;

/// A value that holds from epoch `first` to below `end`.
#[derive(Clone, Copy)]
pub struct Span<V> {
    pub value: V,
    pub first: u64,
    pub end: u64,
    /// The kernel gave no end, so whatever replaces any of the value ends it.
    pub is_open: bool,
}

/// What the repeats of one entry have said.
struct Entry {
    time: u64,
    end: u64,
    is_open: bool,
}

pub struct Spans<K, V> {
    entries: IndexMap<(K, u64, V), Entry>,
    ends: HashMap<K, Vec<u64>>,
}

impl<K, V> Default for Spans<K, V> {
    fn default() -> Self {
        Self { entries: IndexMap::new(), ends: HashMap::new() }
    }
}

impl<K: Copy + Hash + Ord, V: Copy + Hash + Eq> Spans<K, V> {
    pub fn add(&mut self, key: K, value: V, time: u64, first: u64, last: Option<u64>) {
        let new = Entry { time, end: first, is_open: false };
        let entry = self.entries.entry((key, first, value)).or_insert(new);
        entry.time = entry.time.min(time);
        match last {
            Some(last) => entry.end = entry.end.max(last.saturating_add(1)),
            None => entry.is_open = true,
        }
    }

    /// The open entries of `key` hold only below `epoch`.
    pub fn end(&mut self, key: K, epoch: u64) {
        self.ends.entry(key).or_default().push(epoch);
    }

    pub fn has_open(&self) -> bool {
        self.entries.values().any(|entry| entry.is_open)
    }

    /// Calls `each` with every key's spans, oldest first. From `first_doubt` on, the end of an
    /// open entry may be missing, so none reaches that far. It may be left with no epoch at all.
    pub fn for_each_key(mut self, first_doubt: u64, mut each: impl FnMut(K, &[Span<V>])) {
        self.ends.values_mut().for_each(|ends| ends.sort_unstable());
        self.entries.sort_by_key(|(key, first, _), entry| (*key, *first, entry.time));
        let (mut entries, mut spans) = (self.entries.into_iter().peekable(), Vec::new());
        while let Some(((key, first, value), Entry { mut end, is_open, .. })) = entries.next() {
            if is_open {
                let ends = self.ends.get(&key).map_or(&[][..], Vec::as_slice);
                let ended = ends.get(ends.partition_point(|end| *end <= first));
                end = end.max(ended.map_or(first_doubt, |ended| first_doubt.min(*ended)));
            }
            spans.push(Span { value, first, end, is_open });
            if entries.peek().is_none_or(|((next, ..), _)| *next != key) {
                each(key, &spans);
                spans.clear();
            }
        }
    }
}
