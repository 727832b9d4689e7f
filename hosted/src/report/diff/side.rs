//! One trace of a diff, by the names of its functions.

use anyhow::{Context, Result};
use hashbrown::HashMap;
use indexmap::IndexSet;

use super::noise::{Cost, Sampling};
use crate::analysis::{Analysis, Arguments};
use crate::profile::Detail;
use crate::symbols::{Symbolizer, short_module};
use crate::text::{names, percent, tell};
use crate::trace::Damage;
use crate::warnings;

/// A function's name and, for a local one, its source file.
pub type Identity = (String, Option<String>);

#[derive(Default)]
pub struct Side {
    pub event: String,
    pub sampling: Sampling,
    pub lost_percent: f64,
    /// Its warnings, in brief.
    pub remarks: Vec<String>,
    pub functions: IndexSet<Identity>,
    /// Indices into `functions`, innermost first.
    pub stacks: HashMap<Vec<u32>, Cost>,
}

fn identity(index: usize, symbolizer: &Symbolizer) -> Identity {
    let function = &symbolizer.functions[index];
    // An address means nothing in another build.
    let name = match function.name.starts_with("0x") || function.name.contains("+0x") {
        true if !function.named => {
            format!("[unnamed in {}]", short_module(&symbolizer.modules[function.module]))
        }
        _ => names::unnumbered(&function.name),
    };
    (name, function.file.clone())
}

impl Side {
    pub fn read(arguments: &Arguments) -> Result<(Self, Option<Damage>)> {
        let (mut side, path) = (Self::default(), arguments.input.path.display());
        let mut analysis = Analysis::open(arguments, Detail::Functions)?;
        let (profile, symbolizer) = (analysis.profile()?, &mut analysis.symbolizer);
        let (mut functions, mut known) = (Vec::new(), HashMap::new());
        profile.for_each_settled(symbolizer, profile.event, |symbolizer, _, entry, callers| {
            symbolizer.functions_of(callers, &mut functions);
            let stack = functions.iter().map(|function| {
                let add = || side.functions.insert_full(identity(*function, symbolizer)).0;
                *known.entry(*function).or_insert_with(add) as u32
            });
            *side.stacks.entry(stack.collect()).or_default() += entry.tally.into();
            side.sampling.all += entry.tally.into();
        });
        let event = profile.event.filter(|_| !side.stacks.is_empty());
        let event = event.with_context(|| format!("{path} has no samples with a PC"))?;
        for warning in warnings::find(&profile, symbolizer) {
            tell(format_args!("{path}: {warning}"));
            side.remarks.push(warning.brief());
        }
        let lost = profile.lost_samples();
        side.lost_percent = percent(lost, lost.saturating_add(profile.samples()));
        if lost != 0 {
            tell(format_args!("{path} lost {:.1}% of its samples", side.lost_percent));
        }
        let description = &symbolizer.description();
        side.event = description.event(event).name.clone();
        side.sampling.is_periodic = description.source.is_embedded && !profile.is_partial;
        side.sampling.is_exact = description.source.is_exact;
        side.sampling.cpus = profile.cells.keys().filter(|(id, _)| *id == event).count();
        Ok((side, profile.damage))
    }
}
