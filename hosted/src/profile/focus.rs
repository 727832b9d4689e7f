//! Finds functions by the names that users type, and tells whether a sample's stack has one.

use anyhow::{Result, bail};
use hashbrown::{HashMap, HashSet};
use perfmon_core::record::{Data, Record, Sample};

use super::records::Records;
use crate::symbols::{Callers, Origin, Symbolizer};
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

/// The functions of which a stack has to have one, and those of which it may have none.
pub struct Focus {
    wanted: HashSet<usize>,
    ignored: HashSet<usize>,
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
        let mut sampled = HashMap::<usize, u64>::new();
        records.read(&mut |record| {
            if let Data::Sample(sample) = &record.data {
                let functions = functions_of(record, sample, symbolizer);
                functions.into_iter().for_each(|it| *sampled.entry(it).or_default() += 1);
            }
            Ok(())
        })?;
        let find = |names: &[String]| -> Result<_> {
            let found = names.iter().map(|name| functions_called(name, &sampled, symbolizer));
            Ok(found.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        Ok(Some(Self { wanted: find(wanted)?, ignored: find(ignored)? }))
    }

    pub fn holds(
        &self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        symbolizer: &mut Symbolizer,
    ) -> bool {
        let functions = functions_of(record, sample, symbolizer);
        let has_any = |set: &HashSet<usize>| functions.iter().any(|it| set.contains(it));
        (self.wanted.is_empty() || has_any(&self.wanted)) && !has_any(&self.ignored)
    }
}

fn functions_of(
    record: &Record<'_>,
    sample: &Sample<'_>,
    symbolizer: &mut Symbolizer,
) -> Vec<usize> {
    let (mut callers, mut functions) = (Callers::default(), Vec::new());
    if let Some(pc) = sample.pc {
        let layout = symbolizer.description().spaces.layout(sample.space, Moment::of(record));
        let origin = Origin { layout, privilege: sample.privilege };
        symbolizer.settle(origin, pc, &sample.stack, &mut callers);
        symbolizer.functions_of(&callers, &mut functions);
    }
    functions
}
