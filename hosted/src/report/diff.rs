//! `perfmon diff`: what got slower or faster. Functions are matched by name, so builds may differ.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::format::{TextOrJson, print_json, row_limit};
use super::table::{Table, share};
use super::{span_diff, spans};
use crate::analysis::{Analysis, Input};
use crate::input::Choices;
use crate::profile::latency::Latency;
use crate::profile::{Filter, Functions, filter};
use crate::symbols::{self, short_module};
use crate::text::{grouped, percent, tell};
use crate::trace::Damage;
use crate::warnings;

#[derive(clap::Args)]
pub struct Options {
    /// The trace before
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The trace after
    #[arg(value_name = "B")]
    after: PathBuf,
    /// A file to take A's names from, where no build id tells which --elf is whose
    #[arg(long, value_name = "FILE")]
    elf_a: Vec<PathBuf>,
    /// The same for B
    #[arg(long, value_name = "FILE")]
    elf_b: Vec<PathBuf>,
    /// Compare how long the kernel's spans took
    #[arg(long)]
    spans: bool,
    /// How to print the differences
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
    /// Show this many rows; 0 is all [default: 20 in text, all in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    symbols: symbols::Options,
    #[command(flatten)]
    filter: filter::Options,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Default)]
struct Side {
    event: String,
    all: u64,
    /// The events in each function itself, by its name and, for a local one, its source file.
    weights: BTreeMap<String, BTreeMap<Option<String>, u64>>,
}

/// A name for each function of either side, with its events in both.
///
/// Addresses differ between builds, so functions of one name are told apart by their source files.
/// Where the files do not match up, the functions are added together.
fn pairs(sides: [&Side; 2]) -> Vec<(String, [u64; 2])> {
    let names: BTreeSet<_> = sides.iter().flat_map(|side| side.weights.keys()).collect();
    let (mut pairs, none) = (Vec::new(), BTreeMap::new());
    for name in names {
        let by_file = sides.map(|side| side.weights.get(name).unwrap_or(&none));
        let files: BTreeSet<_> = by_file.iter().flat_map(|weights| weights.keys()).collect();
        if files.len() > 1 && by_file.iter().any(|weights| weights.len() == files.len()) {
            pairs.extend(files.into_iter().map(|file| {
                let name = file.as_ref().map_or(name.clone(), |file| format!("{name} ({file})"));
                (name, by_file.map(|weights| weights.get(file).copied().unwrap_or(0)))
            }));
        } else {
            let sum = |weights: &BTreeMap<_, u64>| {
                weights.values().fold(0, |sum, it| it.saturating_add(sum))
            };
            pairs.push((name.clone(), by_file.map(sum)));
        }
    }
    pairs
}

impl Options {
    fn read_spans(&self, path: &Path) -> Result<(Vec<spans::Row>, Option<Damage>)> {
        let input = Input { path: path.into(), choices: self.choices.clone() };
        let mut trace = input.open()?;
        let description = trace.description()?;
        let latency = Latency::read(&mut trace, &description)?;
        let filter = Filter::new(&self.filter, &description, &mut trace)?;
        let rows = spans::rows(&latency, &filter, &description);
        anyhow::ensure!(!rows.is_empty(), "{} has no spans", path.display());
        Ok((rows, latency.damage))
    }

    fn read(
        &self,
        path: &Path,
        own_files: &[PathBuf],
        event: Option<String>,
    ) -> Result<(Side, Option<Damage>)> {
        let symbols = symbols::Options {
            elf: [own_files, &self.symbols.elf].concat(),
            shared_with_another_trace: self.symbols.elf.clone(),
            ..self.symbols.clone()
        };
        let input = Input { path: path.into(), choices: self.choices.clone() };
        let mut side = Side::default();
        let damage =
            Analysis { symbols, filter: filter::Options { event, ..self.filter.clone() }, input }
                .run(false, |profile, symbolizer, event, _| {
                let functions = Functions::new(profile, symbolizer, event);
                let event = event
                    .filter(|_| functions.all.samples != 0)
                    .with_context(|| format!("{} has no samples with a PC", path.display()))?;
                for warning in warnings::find(profile, symbolizer, Some(event)) {
                    tell(format_args!("{}: {warning}", path.display()));
                }
                (side.event, side.all) =
                    (symbolizer.description().event(event).name.clone(), functions.all.weight);
                for row in functions.rows.iter().filter(|row| row.own.samples != 0) {
                    let function = &symbolizer.functions[row.function];
                    // An address means nothing in another build.
                    let unnamed = || {
                        format!(
                            "[unnamed in {}]",
                            short_module(&symbolizer.modules[function.module])
                        )
                    };
                    let weight = side
                        .weights
                        .entry(if function.named { function.name.clone() } else { unnamed() })
                        .or_default()
                        .entry(function.file.clone())
                        .or_default();
                    *weight = weight.saturating_add(row.own.weight);
                }
                Ok(())
            })?;
        Ok((side, damage))
    }
}

fn change(before: u64, after: u64) -> String {
    match (before, after) {
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.1}%", percent(after, before) - 100.0),
    }
}

pub fn diff(options: &Options, out: &mut dyn Write) -> Result<Option<Damage>> {
    if options.spans {
        let (before, first_damage) = options.read_spans(&options.before)?;
        let (after, damage) = options.read_spans(&options.after)?;
        span_diff::print(
            [before, after],
            options.format,
            row_limit(options.top, options.format),
            out,
        )?;
        return Ok(first_damage.or(damage));
    }
    let (before, first_damage) =
        options.read(&options.before, &options.elf_a, options.filter.event.clone())?;
    let (after, damage) = options.read(
        &options.after,
        &options.elf_b,
        Some(before.event.clone()).filter(|_| !options.filter.off_cpu),
    )?;
    let mut rows = pairs([&before, &after]);
    rows.sort_by_key(|(_, [old, new])| Reverse(old.abs_diff(*new)));
    let omitted = rows.split_off(rows.len().min(row_limit(options.top, options.format))).len();

    if options.format == TextOrJson::Json {
        let functions = rows.iter().map(|(name, [old, new])| {
            json!({
                "name": name,
                "before": old,
                "after": new,
                "change": *new as f64 - *old as f64,
            })
        });
        print_json(
            &json!({
                "event": before.event,
                "before": before.all,
                "after": after.all,
                "functions": functions.collect::<Vec<_>>(),
            }),
            out,
        )?;
    } else {
        writeln!(
            out,
            "{}: {} before, {} after ({})",
            before.event,
            grouped(before.all),
            grouped(after.all),
            change(before.all, after.all)
        )?;
        let mut table =
            Table::new(["before", "after", "change", "share before", "share after", "function"], 1);
        for (name, [old, new]) in rows {
            let [old_share, new_share] =
                [percent(old, before.all), percent(new, after.all)].map(share);
            table.push([
                grouped(old).to_string(),
                grouped(new).to_string(),
                change(old, new),
                old_share,
                new_share,
                name.clone(),
            ]);
        }
        table.print(out, omitted)?;
    }
    Ok(first_damage.or(damage))
}
