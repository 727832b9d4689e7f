//! Finds which functions of all the runs are the same, though addresses and names may differ.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hashbrown::HashMap;
use indexmap::IndexSet;

use super::noise::{Basis, Cost, Noise};
use super::run::{Identity, Run};
use crate::text::names;

/// Of the functions that only one side has, this many of the heaviest are compared by their costs.
const MAX_CANDIDATES: usize = 200;
/// How far the shares of one function may be apart, where totals say nothing.
const NEAR_SHARES: f64 = 0.25;

/// The functions of all runs, and what each costs in each run.
pub struct Pairing {
    pub functions: IndexSet<Identity>,
    /// For each run, where its functions are among those.
    pub numbers: Vec<Vec<usize>>,
    /// In the function itself, and with what it calls.
    pub own: Vec<Vec<Cost>>,
    pub total: Vec<Vec<Cost>>,
}

impl Pairing {
    /// Namesakes are told apart by their source files and their modules. Where those of the two
    /// sides do not match up, the functions are added together.
    pub fn by_name(runs: &[Run], runs_before: usize) -> Self {
        let mut places = HashMap::<(&str, usize), [BTreeSet<&Option<String>>; 2]>::new();
        for (index, run) in runs.iter().enumerate() {
            for function in &run.functions {
                for (kind, place) in function.places.iter().enumerate() {
                    let sides = places.entry((&function.name, kind)).or_default();
                    sides[usize::from(index >= runs_before)].insert(place);
                }
            }
        }
        let mut functions = IndexSet::new();
        let mut number = |function: &Identity| {
            let places = [0, 1].map(|kind| {
                let [old, new] = &places[&(&*function.name, kind)];
                let tells =
                    old.len() > 1 && new.is_subset(old) || new.len() > 1 && old.is_subset(new);
                function.places[kind].clone().filter(|_| tells)
            });
            functions.insert_full(Identity { name: function.name.clone(), places }).0
        };
        let numbers = runs.iter().map(|run| run.functions.iter().map(&mut number).collect());
        let numbers = numbers.collect();
        let mut this = Self { functions, numbers, own: Vec::new(), total: Vec::new() };
        this.add_up(runs);
        this
    }

    fn add_up(&mut self, runs: &[Run]) {
        let none = vec![vec![Cost::default(); runs.len()]; self.functions.len()];
        let (mut own, mut total) = (none.clone(), none);
        for (run, mut stack, cost) in self.stacks(runs) {
            own[stack[0]][run] += cost;
            // Recursion counts once.
            stack.sort_unstable();
            stack.dedup();
            for function in stack {
                total[function][run] += cost;
            }
        }
        (self.own, self.total) = (own, total);
    }

    /// Each stack's run, its functions' numbers, innermost first, and its cost.
    pub fn stacks(&self, runs: &[Run]) -> impl Iterator<Item = (usize, Vec<usize>, Cost)> {
        runs.iter().zip(&self.numbers).enumerate().flat_map(|(index, (run, numbers))| {
            run.stacks.iter().map(move |(stack, cost)| {
                (index, stack.iter().map(|it| numbers[*it as usize]).collect(), *cost)
            })
        })
    }

    /// Whether `function` ran in A, and in B.
    pub fn sides_with(&self, function: usize, noise: &Noise) -> [bool; 2] {
        noise.sides(&self.total[function]).map(|side| side.iter().any(|cost| cost.weight != 0))
    }

    /// Joins each function that only A has with one that only B has, if they are clearly the same.
    /// Gives the old number of each by its new one.
    pub fn follow_renames(&mut self, runs: &[Run], noise: &Noise) -> HashMap<usize, usize> {
        let [gone, new] = [[true, false], [false, true]].map(|sides| {
            let all = 0..self.functions.len();
            let mut found = Vec::from_iter(all.filter(|it| self.sides_with(*it, noise) == sides));
            // In a sampled trace, many a small function is missing by chance.
            found.retain(|it| noise.judge(&self.total[*it]).is_beyond_noise);
            found.sort_by_cached_key(|it| Reverse(noise.means(&self.total[*it]).into_iter().max()));
            found.truncate(MAX_CANDIDATES);
            found
        });
        // Callers that only one side has may be renamed too, so they all count as one.
        let mut callers = HashMap::<usize, BTreeSet<Option<usize>>>::new();
        callers.extend(gone.iter().chain(&new).map(|it| (*it, BTreeSet::new())));
        for (_, stack, _) in self.stacks(runs) {
            for pair in stack.windows(2) {
                if let Some(callers) = callers.get_mut(&pair[0]) {
                    callers
                        .insert((self.sides_with(pair[1], noise) == [true; 2]).then_some(pair[1]));
                }
            }
        }
        let mut fits = Vec::new();
        for (old, new) in gone.iter().flat_map(|old| new.iter().map(move |new| (*old, *new))) {
            let (old_callers, new_callers) = (&callers[&old], &callers[&new]);
            if (old_callers == new_callers || !old_callers.is_disjoint(new_callers))
                && self.functions[old].is_named() == self.functions[new].is_named()
                && [&self.own, &self.total].iter().all(|it| are_alike(&it[old], &it[new], noise))
            {
                fits.push((old, new));
            }
        }
        // Among functions of one cost, one that has moved still has the end of its path.
        let own_name = |it: usize| {
            let short = names::short(&self.functions[it].name);
            short.rsplit([':', '.']).next().map(String::from)
        };
        let moved = fits.iter().copied().filter(|(old, new)| own_name(*old) == own_name(*new));
        let mut renames = only_choices(&Vec::from_iter(moved));
        fits.retain(|(old, new)| !renames.iter().any(|it| it.0 == *old || it.1 == *new));
        renames.extend(only_choices(&fits));

        let new_numbers = HashMap::<usize, usize>::from_iter(renames.iter().copied());
        for number in self.numbers.iter_mut().flatten() {
            *number = *new_numbers.get(number).unwrap_or(number);
        }
        self.add_up(runs);
        renames.into_iter().map(|(old, new)| (new, old)).collect()
    }
}

/// Whether `old` costs in A what `new` does in B.
fn are_alike(old: &[Cost], new: &[Cost], noise: &Noise) -> bool {
    let change = noise.judge(&[noise.sides(old)[0], noise.sides(new)[1]].concat());
    if noise.basis != Basis::Shares {
        return !change.is_beyond_noise;
    }
    let whole = noise.judge_whole();
    let before = change.before as f64 / whole.before as f64;
    let after = change.after as f64 / whole.after as f64;
    (before - after).abs() <= NEAR_SHARES * before.max(after)
}

/// The pairs of which neither part is in another.
fn only_choices(pairs: &[(usize, usize)]) -> Vec<(usize, usize)> {
    let mut uses = HashMap::<usize, usize>::new();
    for function in pairs.iter().flat_map(|(old, new)| [old, new]) {
        *uses.entry(*function).or_default() += 1;
    }
    pairs.iter().copied().filter(|(old, new)| uses[old] == 1 && uses[new] == 1).collect()
}
