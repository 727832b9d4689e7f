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

use crate::analysis::Analysis;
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
    analysis: Analysis,
}

pub fn export(Options { to, output, analysis }: &Options) -> Result<Option<Damage>> {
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
    match to {
        Format::Svg | Format::Folded => analysis.run(false, |profile, symbolizer, event, _| {
            let warnings = warnings::find(profile, symbolizer, event);
            warnings.iter().for_each(tell);
            let event = event.filter(|event| profile.entries(*event).next().is_some());
            let event = event.context("the trace has no samples with a PC to draw")?;
            write_whole(output, |out| match to {
                Format::Svg => svg::write(profile, symbolizer, event, &warnings, out),
                _ => folded::write(profile, symbolizer, event, out),
            })
        }),
        Format::Pprof => analysis.run(true, |profile, symbolizer, event, _| {
            write_whole(output, |out| pprof::write(profile, symbolizer, event, out))?;
            warnings::find(profile, symbolizer, event).iter().for_each(tell);
            Ok(())
        }),
        Format::Perf => analysis.export_records(|trace, symbolizer, filter| {
            for pipe in analysis.symbols.paths().filter(|path| !path.is_file() && !path.is_dir()) {
                let pipe = pipe.display();
                tell(format_args!("perf reads programs by their paths, so it will lack {pipe}"));
            }
            write_whole(output, |out| perf_data::write(trace, symbolizer, filter, out))
        }),
        Format::Perfetto => analysis.export_records(|trace, symbolizer, filter| {
            write_whole(output, |out| perfetto::write(trace, symbolizer, filter, out))
        }),
        Format::Apc => analysis.export_records(|trace, symbolizer, filter| {
            apc::export(trace, symbolizer, filter, output)
        }),
        Format::Cpuperf => analysis.export_records(|trace, symbolizer, filter| {
            let description = symbolizer.description();
            let (converted, damage) = cpuperf::Converted::new(trace, description, |record| {
                filter.keeps(record, symbolizer)
            })?;
            converted.save(output).map(|()| damage)
        }),
    }
}
