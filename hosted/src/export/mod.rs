//! `perfmon export`: other tools' formats.

mod apc;
mod cpuperf;
mod cpuperf_text;
pub mod dump;
mod folded;
mod perf_data;
mod perf_records;
mod perfetto;
mod pprof;
mod svg;
mod threads;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::analysis::{Analysis, Arguments};
use crate::os::inputs::is_dash;
use crate::os::output::write_whole;
use crate::text::tell;
use crate::trace::Damage;
use crate::warnings;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// An interactive flame graph
    Svg,
    /// A line for each stack, for flame graph tools
    Folded,
    /// For `go tool pprof`
    Pprof,
    /// A perf.data, for perf, Hotspot and profile-guided optimisation
    Perf,
    /// A timeline for Perfetto
    Perfetto,
    /// A Fuchsia .cpsession, with its buffers and spec beside it
    Cpuperf,
    /// A gator capture folder
    Apc,
}

#[derive(clap::Args)]
pub struct Options {
    /// The format
    #[arg(long, value_enum, ignore_case = true)]
    to: Format,
    /// Where to write it; - is standard output. A file that is there becomes OUT.old
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    arguments: Arguments,
}

pub fn export(Options { to, output, arguments }: &Options) -> Result<Option<Damage>> {
    if is_dash(output) {
        ensure!(
            !matches!(to, Format::Cpuperf | Format::Apc),
            "this format is several files, so it needs a path"
        );
        ensure!(
            matches!(to, Format::Svg | Format::Folded) || !std::io::stdout().is_terminal(),
            "standard output is a terminal, and this format is binary; send it to a file or a pipe"
        );
    }
    let analysis = &mut Analysis::open(arguments, *to == Format::Pprof)?;
    let profile = match to {
        Format::Svg | Format::Folded | Format::Pprof => Some(analysis.profile()?),
        _ => analysis.profile_if_needed()?,
    };
    let warnings: Vec<_> =
        profile.iter().flat_map(|it| warnings::find(it, &mut analysis.symbolizer)).collect();
    warnings.iter().for_each(tell);
    match (to, profile) {
        (Format::Svg | Format::Folded | Format::Pprof, Some(profile)) => {
            let event = profile.event.filter(|event| profile.entries(*event).next().is_some());
            let event = event.context("the trace has no samples with a PC to draw")?;
            let symbolizer = &mut analysis.symbolizer;
            write_whole(output, |out| match to {
                Format::Svg => svg::write(&profile, symbolizer, event, &warnings, out),
                Format::Folded => folded::write(&profile, symbolizer, event, out),
                _ => pprof::write(&profile, symbolizer, event, out),
            })?;
            Ok(profile.damage)
        }
        (Format::Perfetto, _) => write_whole(output, |out| perfetto::write(analysis, out)),
        (Format::Apc, _) => apc::export(analysis, output),
        (Format::Cpuperf, _) => {
            let Analysis { records, description, symbolizer, filter, .. } = analysis;
            let (converted, damage) = cpuperf::Converted::new(description, |sink| {
                records.read(&mut |record| {
                    if filter.keeps(record, symbolizer) { sink(record) } else { Ok(()) }
                })
            })?;
            converted.save(output).map(|()| damage)
        }
        _ => {
            for pipe in arguments.symbols.paths().filter(|path| !path.is_file() && !path.is_dir()) {
                let pipe = pipe.display();
                tell(format_args!("perf reads programs by their paths, so it will lack {pipe}"));
            }
            write_whole(output, |out| perf_data::write(analysis, out))
        }
    }
}
