//! What `perfmon sample` takes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;

use super::bounds::Text;
use super::count;
use super::pause::Address;
use crate::launch::Invocation;
use crate::symbols::{DEBUG_FOLDER, Places};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// Count every instruction, with a plugin in QEMU
    Count,
    /// Stop the guest about 1,000 times a second, and read its CPUs
    Pause,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("guest").required(true).multiple(true).args(["gdb", "command"]))]
pub struct Options {
    /// How to profile [default: count, wherever QEMU allows it]
    #[arg(long, value_enum)]
    pub method: Option<Method>,
    /// Pause, for about this many samples of each CPU in a second of the guest's time [default: 1000]
    #[arg(
        short = 'F',
        long,
        value_name = "HZ",
        value_parser = clap::value_parser!(u32).range(1..=100_000),
    )]
    pub freq: Option<u32>,
    /// Stop after this many seconds
    #[arg(long, value_name = "S", value_parser = crate::text::values::seconds)]
    pub timeout: Option<Duration>,
    /// The stub to pause the guest through, as HOST:PORT or a socket's path. A command is then run
    /// as it is
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse)]
    pub gdb: Option<Address>,
    #[command(flatten)]
    pub run: Run,
    /// The guest is made to repeat itself, and a run that does not come to its end is a failure.
    #[arg(skip)]
    pub is_test: bool,
}

/// What `sample` and `check` share.
#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Run {
    #[command(flatten)]
    pub counting: count::Options,
    /// Where to write the trace. A file that is there becomes FILE.old. With -, it goes to standard
    /// output and the console to standard error
    #[arg(short, long, value_name = "FILE", default_value = "trace.perfmon")]
    pub output: PathBuf,
    /// Start the profile when the console shows this
    #[arg(long, value_name = "TEXT", value_parser = Text::parse)]
    #[arg(requires = "command", allow_hyphen_values = true)]
    pub from_text: Option<Text>,
    /// End the profile, and the command, when the console shows this
    #[arg(long, value_name = "TEXT", value_parser = Text::parse)]
    #[arg(requires = "command", allow_hyphen_values = true)]
    pub until_text: Option<Text>,
    /// An ELF file that the guest may run, or a folder of them; may be repeated. perfmon also looks
    /// at what QEMU is given, and below the working directory
    #[arg(long, value_name = "FILE")]
    pub elf: Vec<PathBuf>,
    /// Take the kernel to run this far above its link addresses, whatever its code is like
    #[arg(
        long,
        value_name = "BYTES",
        value_parser = crate::text::values::offset,
        allow_hyphen_values = true,
    )]
    pub load_bias: Option<u64>,
    /// QEMU with its arguments, or anything that starts it, such as `make run`
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

impl Options {
    /// Where the files of the guest of `qemu` may be.
    pub fn places(&self, qemu: Option<&Invocation>) -> Places {
        let directories =
            [".".into()].into_iter().chain(qemu.map(|it| it.directory.clone().into()));
        Places {
            given: self.run.elf.clone(),
            booted: qemu.map_or(Vec::new(), Invocation::booted),
            read: qemu.map_or(Vec::new(), Invocation::files),
            directories: directories.collect(),
            load_bias: self.run.load_bias,
            debug_folders: vec![DEBUG_FOLDER.into()],
        }
    }

    /// The method that the options leave no choice of, with the option that does so.
    pub fn required_method(&self) -> Result<Option<(Method, &'static str)>, clap::Error> {
        let demands = [
            (self.is_test, Method::Count, "a check"),
            (self.method == Some(Method::Count), Method::Count, "--method count"),
            (!self.run.counting.events.is_empty(), Method::Count, "--event"),
            (self.run.counting.from.is_some(), Method::Count, "--from"),
            (self.run.counting.until.is_some(), Method::Count, "--until"),
            (self.method == Some(Method::Pause), Method::Pause, "--method pause"),
            (self.gdb.is_some(), Method::Pause, "--gdb"),
            (self.freq.is_some(), Method::Pause, "--freq"),
        ];
        let mut made =
            demands.into_iter().filter(|it| it.0).map(|(_, method, flag)| (method, flag));
        let Some((method, flag)) = made.next() else { return Ok(None) };
        if let Some((_, other)) = made.find(|(other, _)| *other != method) {
            let text = format!("{flag} is for counting, and {other} is for pausing\n");
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, text));
        }
        Ok(Some((method, flag)))
    }
}
