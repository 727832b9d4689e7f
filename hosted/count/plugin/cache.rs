//! The model of a CPU's data cache. Each set drops the line that it has used least recently.

use crate::channel::cache::{LINE_BYTES, SETS, WAYS};

/// Each set's lines, the most recently used first.
pub struct Cache(Box<[[u64; WAYS]; SETS]>);

impl Cache {
    pub fn new() -> Self {
        Self(Box::new([[u64::MAX; WAYS]; SETS]))
    }

    /// Accesses a physical `address`, and says whether its line had to be fetched.
    pub fn misses(&mut self, address: u64) -> bool {
        let line = address / LINE_BYTES;
        let mut younger = line;
        for way in self.0.get_mut(line as usize % SETS).into_iter().flatten() {
            younger = std::mem::replace(way, younger);
            if younger == line {
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_its_size_and_no_more() {
        let second_pass = |lines: u64| {
            let mut cache = Cache::new();
            let mut pass = || (0..lines).filter(|line| cache.misses(line * LINE_BYTES + 7)).count();
            assert_eq!(pass() as u64, lines);
            pass()
        };
        let lines = (SETS * WAYS) as u64;
        assert_eq!([lines, lines + 1, 2 * lines].map(second_pass), [0, WAYS + 1, 2 * SETS * WAYS]);
    }
}
