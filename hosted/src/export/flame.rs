//! Folded stacks, and the flame graph that is drawn from them.

use std::io::Write;

use anyhow::{Context, Result};
use hashbrown::HashMap;
use inferno::flamegraph;
use perfmon_core::EventId;

use crate::profile::{Profile, Tally};
use crate::symbols::Symbolizer;
use crate::text::{counted, grouped};
use crate::warnings::Warning;

pub struct Folded {
    /// Sorted, each with its count.
    lines: Vec<String>,
    title: String,
    subtitle: String,
    unit: String,
}

/// `name` as one frame. A semicolon would split it, a number after its last space would pass for a
/// count, and a leading `#` would make a comment of the line.
fn frame_name(name: &str) -> String {
    let mut name = name.trim().replace(';', ":");
    if let Some((head, last)) = name.rsplit_once(' ')
        && last.starts_with(|first: char| first.is_ascii_digit() || first == '.')
    {
        name = format!("{head}_{last}");
    }
    if name.is_empty() || name.starts_with('#') { format!("_{name}") } else { name }
}

impl Folded {
    pub fn new(
        profile: &Profile,
        symbolizer: &mut Symbolizer<'_>,
        event: Option<EventId>,
    ) -> Result<Self> {
        let description = symbolizer.description();
        let (mut stacks, mut names) = (HashMap::<String, u64>::new(), Vec::<Option<String>>::new());
        let (mut line, mut all) = (String::new(), Tally::default());
        let mut functions = Vec::new();
        profile.for_each_settled(symbolizer, event, |symbolizer, _, entry, callers| {
            symbolizer.functions_of(callers, &mut functions);
            names.resize(symbolizer.functions.len(), None);
            line.clear();
            line.extend(entry.key.task_name.map(|name| frame_name(description.name(name)) + ";"));
            for &function in functions.iter().rev() {
                line.push_str(names[function].get_or_insert_with(|| {
                    frame_name(&symbolizer.functions.unique_name(function))
                }));
                line.push(';');
            }
            line.pop();
            let weight = stacks.entry_ref(&line[..]).or_default();
            *weight = weight.saturating_add(entry.tally.weight);
            all += entry.tally;
        });
        let event = description.event(
            event
                .filter(|_| all.samples != 0)
                .context("the trace has no samples with a PC to draw")?,
        );
        // Counts are in periods where there is such a thing, so that they are the samples unless
        // some weigh more.
        let divides =
            |period: &u64| *period != 0 && stacks.values().all(|weight| weight % period == 0);
        let period = [event.rate, all.weight / all.samples].into_iter().find(divides).unwrap_or(1);
        let scale = period.max(all.weight >> 52);
        let mut lines: Vec<_> = stacks
            .into_iter()
            .map(|(stack, weight)| format!("{stack} {}", weight / scale))
            .collect();
        lines.sort_unstable();
        let unit = match all.weight / period {
            periods if periods == all.samples => "samples".into(),
            _ if period != 1 => "periods".into(),
            _ => "events".into(),
        };
        let subtitle =
            format!("{}, {} lost", counted(all.samples, "sample"), grouped(profile.lost_samples()));
        Ok(Self { lines, title: format!("Flame graph: {}", event.name), subtitle, unit })
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        Ok(self.lines.iter().try_for_each(|line| writeln!(out, "{line}"))?)
    }

    pub fn write_svg(&self, warnings: &[Warning], out: &mut dyn Write) -> Result<()> {
        let parts = [self.subtitle.clone()].into_iter().chain(warnings.iter().map(Warning::brief));
        let subtitle = parts.collect::<Vec<_>>().join(". ");
        let mut options = flamegraph::Options::default();
        (options.title, options.subtitle, options.count_name) =
            (self.title.clone(), Some(subtitle), self.unit.clone());
        options.deterministic = true;
        Ok(flamegraph::from_lines(&mut options, self.lines.iter().map(|line| &**line), out)?)
    }
}
