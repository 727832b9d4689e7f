//! Spends its time in iterators and collections that are inlined into one another.

use std::collections::BTreeMap;

#[inline(never)]
fn run(rounds: u64) -> usize {
    let mut counts = BTreeMap::<u64, u32>::new();
    for round in 0..rounds {
        let mut values: Vec<u64> = (0..20_000).map(|index| (index + round).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54).collect();
        values.sort_unstable();
        values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    }
    counts.len()
}

fn main() {
    println!("{}", run(std::hint::black_box(600)));
}
