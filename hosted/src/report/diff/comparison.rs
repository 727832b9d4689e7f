//! Pairs the functions of two traces, and judges each one's change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

use super::noise::{Change, Cost, Noise};
use super::side::{Identity, Side};
use crate::text::names::{self, Described};

pub struct Row {
    /// What [`Comparison::stacks`] calls it.
    pub number: usize,
    pub name: String,
    pub shown: String,
    /// In the function itself, and with what it calls.
    pub own: Change,
    pub total: Change,
}

pub struct Comparison {
    pub sides: [Side; 2],
    /// For each side, the number of each of its functions.
    numbers: [Vec<usize>; 2],
    pub noise: Noise,
    pub whole: Change,
    /// The largest change first.
    pub rows: Vec<Row>,
}

/// The functions of both sides, and for each side where its own are among them.
///
/// Addresses differ between builds, so functions of one name are told apart by their source files.
/// Where the files do not match up, the functions are added together.
fn pair(sides: &[Side; 2]) -> (IndexSet<Identity>, [Vec<usize>; 2]) {
    let mut files = BTreeMap::<&str, [BTreeSet<&Option<String>>; 2]>::new();
    for (index, side) in sides.iter().enumerate() {
        for (name, file) in &side.functions {
            files.entry(name).or_default()[index].insert(file);
        }
    }
    let mut paired = IndexSet::new();
    let numbers = sides.each_ref().map(|side| {
        let number = |(name, file): &Identity| {
            let [old, new] = &files[&**name];
            let tell_apart =
                old.len() > 1 && new.is_subset(old) || new.len() > 1 && old.is_subset(new);
            paired.insert_full((name.clone(), file.clone().filter(|_| tell_apart))).0
        };
        side.functions.iter().map(number).collect()
    });
    (paired, numbers)
}

impl Comparison {
    pub fn new(sides: [Side; 2], full_names: bool) -> Self {
        let (functions, numbers) = pair(&sides);
        let noise = Noise::new(sides.each_ref().map(|side| side.sampling), 2 * functions.len() + 1);
        let whole = noise.judge(sides.each_ref().map(|side| side.sampling.all));
        let mut this = Self { sides, numbers, noise, whole, rows: Vec::new() };

        let [mut own, mut total] = [(); 2].map(|()| vec![[Cost::default(); 2]; functions.len()]);
        for (side, mut stack, cost) in this.stacks() {
            own[stack[0]][side] += cost;
            // Recursion counts once.
            stack.sort_unstable();
            stack.dedup();
            stack.into_iter().for_each(|function| total[function][side] += cost);
        }
        let described = functions.iter().map(|(name, file)| Described {
            name,
            places: [file.as_deref(), None],
            address: None,
        });
        let shown = names::distinct(&described.collect::<Vec<_>>(), full_names);
        let row = |(number, ((name, file), shown)): (usize, (Identity, String))| Row {
            number,
            name: file.map_or(name.clone(), |file| format!("{name} ({file})")),
            shown,
            own: this.noise.judge(own[number]),
            total: this.noise.judge(total[number]),
        };
        this.rows = functions.into_iter().zip(shown).enumerate().map(row).collect();
        // Where a function grew itself, that puts it before its callers.
        let size = |change: Change| u128::from(change.before.abs_diff(change.after));
        this.rows.sort_by_cached_key(|row| {
            let is_real = row.own.is_beyond_noise || row.total.is_beyond_noise;
            (Reverse((is_real, size(row.own) + size(row.total), row.own.after)), row.name.clone())
        });
        this
    }

    /// Each stack's side, its functions' numbers, innermost first, and its cost.
    pub fn stacks(&self) -> impl Iterator<Item = (usize, Vec<usize>, Cost)> {
        (0..2).flat_map(move |side| {
            self.sides[side].stacks.iter().map(move |(stack, cost)| {
                (side, stack.iter().map(|it| self.numbers[side][*it as usize]).collect(), *cost)
            })
        })
    }
}
