//! The command line: what each command takes, and what the process ends with.

mod analysis;
mod values;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

pub use analysis::{Analysis, Input};
use anyhow::Result;
use clap::{CommandFactory, Parser};
#[cfg(target_os = "linux")]
pub use values::number;
pub use values::{cpu_list, offset, seconds, time_range};

use crate::input::Damage;
use crate::text::tell;
use crate::{capture, dump, export, report};

/// A profiler for kernels and for Linux
#[derive(Parser)]
#[command(name = "perfmon", version, max_term_width = 100)]
#[command(after_help = "Examples:
  perfmon capture -- qemu-system-aarch64 -M virt -nographic -kernel kernel.elf
  perfmon report trace.perfmon --elf kernel.elf
  perfmon record -g -- ./server
  perfmon export trace.perfmon --to svg -o flame.svg

Exit status: 0 done, 1 failed, 2 wrong usage, 3 the input was damaged and the result covers
what could be read. stat, record and capture pass on their command's status.")]
enum Command {
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Linux(crate::linux::command::Command),
    /// Save a kernel's trace from a serial port or a command's output
    #[command(after_help = "Examples:
  perfmon capture --timeout 60 -- qemu-system-aarch64 -M virt -nographic -kernel kernel.elf
  perfmon capture --serial /dev/ttyUSB0 --baud 115200 --runs 1")]
    Capture(capture::Options),
    /// Show where the time went
    #[command(after_help = "Examples:
  perfmon report trace.perfmon --elf kernel.elf
  perfmon report console.log --elf kernel.elf --by line --cpu 0 --time 1..2
  perfmon report trace.perfmon --tree --inline
  perfmon report perf.data --branches --format json")]
    Report(report::Options),
    /// Show what got slower or faster between two traces
    #[command(after_help = "Example:\n  perfmon diff old.perfmon new.perfmon --elf \
                            old/kernel.elf --elf new/kernel.elf")]
    Diff(report::diff::Options),
    /// Write a flame graph, or another tool's format
    #[command(after_help = "Examples:
  perfmon export trace.perfmon --elf kernel.elf --to svg -o flame.svg
  perfmon export trace.perfmon --elf kernel.elf --to perf -o perf.data && perf annotate")]
    Export(export::Options),
    /// Print every record
    #[command(after_help = "Examples:
  perfmon dump trace.perfmon --format jsonl
  perfmon dump run.cpsession --format cpuperf")]
    Dump {
        /// How to print the records
        #[arg(long, value_enum, default_value = "text")]
        format: dump::Format,
        #[command(flatten)]
        input: Input,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(perfmon completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TextOrJson {
    #[default]
    Text,
    Json,
}

/// How a command that did not fail ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done,
    Damaged,
    /// With the status of the command that it ran.
    Command(u8),
}

/// A command's status as a shell would give it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

pub fn print_json(value: &impl serde::Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

/// Runs `print` on standard output, in colour only if that is a terminal that wants it.
pub fn printing<T>(print: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(64 << 10, anstream::stdout());
    let result = print(&mut out)?;
    out.flush()?;
    Ok(result)
}

fn status_of(damage: Option<Damage>) -> Status {
    damage.map_or(Status::Done, |damage| {
        tell(format_args!(
            "the input is damaged, and the result covers what could be read: {damage}"
        ));
        Status::Damaged
    })
}

fn run(command: Command) -> Result<Status> {
    let damage = match command {
        #[cfg(target_os = "linux")]
        Command::Linux(command) => return command.run(),
        Command::Capture(options) => return capture::capture(&options),
        Command::Report(options) => printing(|out| report::report(&options, out))?,
        Command::Dump { format, input } => {
            printing(|out| dump::dump(&mut input.open()?, format, out))?
        }
        Command::Diff(options) => printing(|out| report::diff::diff(&options, out))?,
        Command::Export(options) => export::export(&options)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "perfmon", &mut script);
            printing(|out| Ok(out.write_all(&script).map(|()| None)?))?
        }
    };
    Ok(status_of(damage))
}

/// The `perfmon` command. Not a stable interface.
pub fn run_command_line(arguments: impl IntoIterator<Item: Into<OsString> + Clone>) -> ExitCode {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(usage.exit_code() as u8);
        }
    };
    match run(command) {
        Ok(Status::Done) => ExitCode::SUCCESS,
        Ok(Status::Damaged) => ExitCode::from(3),
        Ok(Status::Command(code)) => ExitCode::from(code),
        // Whoever read the output has all that they wanted.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            tell(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
