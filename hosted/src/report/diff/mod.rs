//! `perfmon diff`: what got slower or faster. Functions are matched by name, so builds may differ.

mod comparison;
mod noise;
mod show;
mod side;
mod spans;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use comparison::Comparison;
use side::Side;

use super::format::{TextOrJson, row_limit};
use crate::analysis::{Arguments, Input};
use crate::input::Choices;
use crate::os::inputs::is_dash;
use crate::os::output::write_whole;
use crate::profile::filter;
use crate::symbols;
use crate::trace::Damage;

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
    /// Fail if the whole, or any function, grew by more than this share of A's whole, and by more
    /// than sampling noise
    #[arg(long, value_name = "PERCENT", conflicts_with = "spans", value_parser = crate::text::values::percentage)]
    fail_above: Option<f64>,
    /// Also draw B's flame graph, coloured by what grew and shrank
    #[arg(long, value_name = "FILE", conflicts_with = "spans")]
    svg: Option<PathBuf>,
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

impl Options {
    fn arguments(&self) -> [Arguments; 2] {
        [(&self.before, &self.elf_a), (&self.after, &self.elf_b)].map(|(path, own_files)| {
            Arguments {
                symbols: symbols::Options {
                    elf: [&own_files[..], &self.symbols.elf].concat(),
                    shared_with_another_trace: self.symbols.elf.clone(),
                    ..self.symbols.clone()
                },
                filter: self.filter.clone(),
                input: Input { path: path.clone(), choices: self.choices.clone() },
            }
        })
    }
}

pub fn diff(options: &Options, out: &mut dyn Write) -> Result<Option<Damage>> {
    let ([first, mut second], top) = (options.arguments(), row_limit(options.top, options.format));
    if options.spans {
        let ((before, first_damage), (after, damage)) =
            (spans::read(&first)?, spans::read(&second)?);
        spans::print([before, after], options.format, top, out)?;
        return Ok(first_damage.or(damage));
    }
    let (before, first_damage) = Side::read(&first).context("A")?;
    second.filter.event = Some(before.event.clone()).filter(|_| !options.filter.off_cpu);
    let (after, damage) = Side::read(&second).context("B")?;
    let comparison = Comparison::new([before, after], options.symbols.full_names);
    if let Some(path) = &options.svg {
        write_whole(path, |out| show::draw(&comparison, out))?;
    }
    match options.format {
        _ if options.svg.as_deref().is_some_and(is_dash) => {}
        TextOrJson::Text => show::print(&comparison, top, out)?,
        TextOrJson::Json => show::print_json(&comparison, top, out)?,
    }
    options.fail_above.map_or(Ok(()), |limit| gate(&comparison, limit))?;
    Ok(first_damage.or(damage))
}

fn gate(comparison: &Comparison, limit: f64) -> Result<()> {
    let is_over = |change: noise::Change| change.is_beyond_noise && change.of_whole > limit;
    let functions = comparison.rows.iter().flat_map(|row| {
        [
            (format!("{} itself", row.shown), row.own),
            (format!("{} with its callees", row.shown), row.total),
        ]
    });
    let mut all = functions.chain([("the whole".into(), comparison.whole)]);
    if let Some((what, change)) = all.find(|(_, change)| is_over(*change)) {
        bail!("{what} grew by {:.1}% of A's whole, which is over {limit}%", change.of_whole);
    }
    // Two buffers that filled up hold the same, however much the rest has grown.
    ensure!(
        comparison.sides.iter().all(|side| side.lost_percent <= limit),
        "more than {limit}% of the samples were lost, so such growth might not show; stream the \
         trace, or give it more memory"
    );
    Ok(())
}
