//! Finds functions by the names that users type, and tells whether a sample's stack has one.

use std::cell::RefCell;

use anyhow::{Result, bail};
use hashbrown::{HashMap, HashSet};
use perfmon_core::record::{Data, Record, Sample};

use super::Tally;
use super::records::Records;
use super::stacks::{Entry, Stacks};
use crate::symbols::{Callers, Symbolizer};
use crate::text::names::is_called;
use crate::text::suggestions;
use crate::trace::description::Moment;

/// The functions that `wanted` means, among the `sampled` ones, which come with their weights.
pub fn functions_called(
    wanted: &str,
    sampled: &HashMap<usize, u64>,
    symbolizer: &Symbolizer,
) -> Result<HashSet<usize>> {
    let (shown, functions) = (symbolizer.shown_names(), &symbolizer.functions);
    let fits = |index: &usize| {
        is_called(&functions[*index].name, wanted)
            || shown[*index] == wanted
            || functions.unique_name(*index) == wanted
    };
    let found: HashSet<_> = sampled.keys().copied().filter(fits).collect();
    if found.is_empty() {
        let others = sampled.iter().map(|(index, weight)| (&*shown[*index], *weight));
        let hint = match sampled.keys().any(|index| functions[*index].named) {
            false => " (no function is named; give the program with --elf)",
            true if symbolizer.shows_inlined() => "",
            true => " (--inline finds inlined ones too)",
        };
        bail!("no sample is in a function `{wanted}`{hint}{}", suggestions(wanted, others));
    }
    Ok(found)
}

/// Which stacks have one of the wanted functions, and none of the ignored ones.
pub struct Focus {
    stacks: RefCell<Stacks>,
    /// By the index of the stack.
    holds: Vec<bool>,
    holds_without_pc: bool,
}

impl Focus {
    /// `None` if no function is named.
    pub fn new(
        wanted: &[String],
        ignored: &[String],
        symbolizer: &mut Symbolizer,
        records: &mut Records,
    ) -> Result<Option<Self>> {
        if wanted.is_empty() && ignored.is_empty() {
            return Ok(None);
        }
        let (description, mut stacks) = (symbolizer.description(), Stacks::default());
        records.read(symbolizer, |symbolizer, record, _| {
            if let Data::Sample(sample) = &record.data
                && let Some(index) = index_of(record, sample, &mut stacks, symbolizer)
            {
                stacks.entries[index].tally += Tally::of(sample, &description);
            }
            Ok(())
        })?;
        let mut sampled = HashMap::<usize, u64>::new();
        for_each_stack(&stacks, symbolizer, |entry, functions| {
            for function in functions {
                let sum = sampled.entry(*function).or_default();
                *sum = sum.saturating_add(entry.tally.samples);
            }
        });
        let find = |names: &[String]| -> Result<HashSet<_>> {
            let found = names.iter().map(|name| functions_called(name, &sampled, symbolizer));
            Ok(found.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        let (wanted, ignored, mut holds) = (find(wanted)?, find(ignored)?, Vec::new());
        for_each_stack(&stacks, symbolizer, |_, functions| {
            let has_any = |set: &HashSet<usize>| functions.iter().any(|it| set.contains(it));
            holds.push((wanted.is_empty() || has_any(&wanted)) && !has_any(&ignored));
        });
        Ok(Some(Self { stacks: stacks.into(), holds, holds_without_pc: wanted.is_empty() }))
    }

    pub fn holds(
        &self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        symbolizer: &mut Symbolizer,
    ) -> bool {
        let index = index_of(record, sample, &mut self.stacks.borrow_mut(), symbolizer);
        index.and_then(|index| self.holds.get(index).copied()).unwrap_or(self.holds_without_pc)
    }
}

fn index_of(
    record: &Record<'_>,
    sample: &Sample<'_>,
    stacks: &mut Stacks,
    symbolizer: &mut Symbolizer,
) -> Option<usize> {
    let layout = symbolizer.description().spaces.layout(sample.space, Moment::of(record));
    Some(stacks.index_of(sample, sample.pc?, layout, None, symbolizer))
}

/// Calls `each` with every entry and its functions.
fn for_each_stack(
    stacks: &Stacks,
    symbolizer: &mut Symbolizer,
    mut each: impl FnMut(&Entry, &[usize]),
) {
    let (mut callers, mut functions) = (Callers::default(), Vec::new());
    for entry in &stacks.entries {
        symbolizer.settle(entry.origin(), entry.key.pc, &stacks.stack_of(entry), &mut callers);
        symbolizer.functions_of(&callers, &mut functions);
        each(entry, &functions);
    }
}
