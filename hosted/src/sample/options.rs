//! What `perfmon sample` takes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::bounds::Text;
use super::pause::Address;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// Stop the guest about 1,000 times a second, and read its CPUs
    Pause,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("guest").required(true).multiple(true).args(["gdb", "command"]))]
pub struct Options {
    /// How to profile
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
    /// Where to write the trace. A file that is there becomes FILE.old. With -, it goes to standard
    /// output and the console to standard error
    #[arg(short, long, value_name = "FILE", default_value = "trace.perfmon")]
    pub output: PathBuf,
    /// Stop after this many seconds
    #[arg(long, value_name = "S", value_parser = crate::text::values::seconds)]
    pub timeout: Option<Duration>,
    /// Start the profile when the console shows this
    #[arg(long, value_name = "TEXT", value_parser = Text::parse)]
    #[arg(requires = "command", allow_hyphen_values = true)]
    pub from_text: Option<Text>,
    /// End the profile, and the command, when the console shows this
    #[arg(long, value_name = "TEXT", value_parser = Text::parse)]
    #[arg(requires = "command", allow_hyphen_values = true)]
    pub until_text: Option<Text>,
    /// The kernel's file, which gives its stacks and which the trace remembers for `report`
    /// [default: QEMU's -kernel]
    #[arg(long, value_name = "FILE")]
    pub elf: Option<PathBuf>,
    /// How far above its link addresses the kernel runs
    #[arg(
        long,
        value_name = "BYTES",
        default_value = "0",
        value_parser = crate::text::values::offset,
        allow_hyphen_values = true,
    )]
    pub load_bias: u64,
    /// The stub to pause the guest through, as HOST:PORT or a socket's path. A command is then run
    /// as it is
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse)]
    pub gdb: Option<Address>,
    /// QEMU with its arguments, or anything that starts it, such as `make run`
    #[arg(last = true)]
    pub command: Vec<OsString>,
}
