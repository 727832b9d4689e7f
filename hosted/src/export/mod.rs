//! `perfmon export`: other tools' formats.

mod flame;
mod perf_data;
mod perfetto;
mod pprof;
mod threads;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use threads::Threads;

use crate::cli::Analysis;
use crate::input::Damage;
use crate::output::folder_of;
use crate::text::tell;
use crate::{fuchsia, gator, warnings};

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
    /// Where to write it; - is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    analysis: Analysis,
}

pub fn export(Options { to, output, analysis }: &Options) -> Result<Option<Damage>> {
    let same_file = |input: &PathBuf| {
        output
            .canonicalize()
            .is_ok_and(|output| input.canonicalize().is_ok_and(|input| input == output))
    };
    ensure!(
        !analysis.symbols.elf.iter().chain([&analysis.input.path]).any(same_file),
        "{} is an input; choose another output",
        output.display()
    );
    ensure!(
        output != Path::new("-") || !matches!(to, Format::Cpuperf | Format::Apc),
        "this format is several files, so it needs a path"
    );
    let filter = &analysis.filter;
    match to {
        Format::Svg | Format::Folded => analysis.run(false, |profile, symbolizer, event, _| {
            let warnings = warnings::find(profile, symbolizer, event);
            warnings.iter().for_each(tell);
            let folded = flame::Folded::new(profile, symbolizer, event)?;
            write_whole(output, |out| {
                if *to == Format::Svg {
                    folded.write_svg(&warnings, out)
                } else {
                    folded.write(out)
                }
            })
        }),
        Format::Pprof => analysis.run(true, |profile, symbolizer, event, _| {
            write_whole(output, |out| pprof::write(profile, symbolizer, event, out))?;
            warnings::find(profile, symbolizer, event).iter().for_each(tell);
            Ok(())
        }),
        Format::Perf => analysis.export_records(|trace, symbolizer| {
            write_whole(output, |out| perf_data::write(trace, symbolizer, filter, out))
        }),
        Format::Perfetto => analysis.export_records(|trace, symbolizer| {
            write_whole(output, |out| perfetto::write(trace, symbolizer, filter, out))
        }),
        Format::Apc => analysis
            .export_records(|trace, symbolizer| gator::export(trace, symbolizer, filter, output)),
        Format::Cpuperf => analysis.export_records(|trace, _| {
            let (converted, damage) = fuchsia::Converted::new(trace, filter)?;
            converted.save(output).map(|()| damage)
        }),
    }
}

/// A file that is there is replaced only by a complete one.
fn write_whole<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        let result = write(&mut out)?;
        out.flush()?;
        anyhow::Ok(result)
    };
    let failure = || format!("cannot write {}", path.display());
    if path == Path::new("-") {
        return buffered(&mut std::io::stdout().lock());
    }
    if path.symlink_metadata().is_ok_and(|file| !file.is_file()) {
        return buffered(&mut File::create(path).with_context(failure)?);
    }
    let mut file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder_of(path))
        .with_context(failure)?;
    let result = buffered(&mut file)?;
    file.persist(path).with_context(failure)?;
    Ok(result)
}
