//! `perfmon sample`: profiles a kernel that has no perfmon in it, through QEMU's GDB stub.

mod address;
mod console;
mod cpus;
mod kernel;
mod memory;
mod sampler;
mod stacks;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use address::Address;
use anyhow::{Context, Result, bail};
use console::Console;
use indicatif::HumanBytes;
use kernel::Kernel;
use sampler::{Guest, Sampler};
#[cfg(feature = "_fuzzing")]
pub use {cpus::Cpus, memory::Memory, memory::RamPages};

use crate::formats::gdb::{Connection, Ended};
use crate::os::inputs::protect_those_of_command;
use crate::os::output::Destination;
use crate::os::process::Status;
use crate::os::qemu::with_stub;
use crate::os::signals::Signals;
use crate::os::supervisor::{GRACE, Role, Supervisor};
use crate::symbols::kernel_file;
use crate::text::tell;

/// A kill loses at most this much of the trace.
const FLUSH: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(5);
/// How long a QEMU that was started for the purpose may take to open its stub.
const START: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("from").required(true).multiple(true).args(["gdb", "command"]))]
pub struct Options {
    /// Take about this many samples of each CPU in a second of the guest's time
    #[arg(
        short = 'F',
        long,
        value_name = "HZ",
        default_value_t = 1000,
        value_parser = clap::value_parser!(u32).range(1..=100_000),
    )]
    freq: u32,
    /// Where to write the trace. A file that is there becomes FILE.old. With -, it goes to standard
    /// output and the console to standard error
    #[arg(short, long, value_name = "FILE", default_value = "trace.perfmon")]
    output: PathBuf,
    /// Stop after this many seconds
    #[arg(long, value_name = "S", value_parser = crate::text::values::seconds)]
    timeout: Option<Duration>,
    /// The kernel's file, which gives its stacks and which the trace remembers for `report`
    /// [default: QEMU's -kernel]
    #[arg(long, value_name = "FILE")]
    elf: Option<PathBuf>,
    /// How far above its link addresses the kernel runs
    #[arg(
        long,
        value_name = "BYTES",
        default_value = "0",
        value_parser = crate::text::values::offset,
        allow_hyphen_values = true,
    )]
    load_bias: u64,
    /// The stub to attach to, as HOST:PORT or a socket's path. A command is then run as it is
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse)]
    gdb: Option<Address>,
    /// QEMU with its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// One run of the command.
struct Session<'a> {
    options: &'a Options,
    signals: &'a Signals,
    began: Instant,
    emulator: Option<Supervisor<'a>>,
    console: Console,
}

pub fn sample(options: &Options) -> Result<Status> {
    protect_those_of_command(&options.command);
    let kernel = kernel_file(options.elf.as_deref(), &options.command)?;
    if kernel.is_none() {
        tell("with no ELF file, stacks need frame pointers and a report has no names; give --elf");
    }
    let destination = Destination::for_trace(&options.output)?;
    let (signals, folder) = (Signals::catch()?, private_folder()?);
    let socket = folder.path().join("gdb");
    let (address, command) = match &options.gdb {
        Some(address) => (address.clone(), options.command.clone()),
        None => (Address::Unix(socket.clone()), with_stub(&options.command, &socket)),
    };
    let (began, console) = (Instant::now(), Console::default());
    let mut session = Session { options, signals: &signals, began, emulator: None, console };
    if !command.is_empty() {
        let mut emulator = Supervisor::spawn(&command, Role::Emulator, Stdio::piped(), &signals)?;
        let output = emulator.take_output().context("the command has no output")?;
        session.console.forward(output, destination.is_standard_output());
        session.emulator = Some(emulator);
    }
    let kernel = kernel.map(|file| Kernel::new(file, options.load_bias));
    let sampled = session.profile(&address, kernel, &destination);
    let status = session.emulator.and_then(Supervisor::finish);
    session.console.finish();
    match (status, sampled) {
        (Some(code @ 1..), sampled) => {
            sampled.err().inspect(|error| tell(format_args!("{error:#}")));
            Ok(Status::Command(code))
        }
        (_, sampled) => sampled.map(|()| Status::Done),
    }
}

/// Whoever can reach the stub can do anything to the guest, and through its monitor to the host.
fn private_folder() -> Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    Ok(tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o700)).tempdir()?)
}

impl Session<'_> {
    fn timed_out(&self) -> bool {
        self.options.timeout.is_some_and(|limit| self.began.elapsed() >= limit)
    }

    fn must_end(&self) -> bool {
        self.timed_out() || self.signals.stop_requested()
    }

    fn profile(
        &mut self,
        address: &Address,
        kernel: Option<Kernel>,
        destination: &Destination,
    ) -> Result<()> {
        let place = match self.options.gdb {
            Some(_) => format!("the GDB stub at {address}"),
            None => "QEMU's GDB stub".into(),
        };
        let stub = self.connect(address).with_context(|| format!("cannot reach {place}"))?;
        let guest = Guest::new(stub, kernel).inspect_err(|error| self.await_end(error));
        let guest = guest.with_context(|| format!("cannot use {place}"))?;
        let interval = Duration::from_secs(1) / self.options.freq;
        let file = destination.create_private()?;
        let mut sampler = Sampler::start(guest, file, (4 * interval).max(FLUSH))?;

        let followed = self.follow(&mut sampler, interval);
        self.console.hide_progress();
        if self.timed_out() {
            tell(format_args!(
                "stopping: the timeout of {:?} is over",
                self.options.timeout.unwrap_or_default()
            ));
        }
        let (summary, samples) = (sampler.summary(), sampler.samples);
        let size = sampler.finish().with_context(|| destination.failure())?;
        tell(format_args!("saved {destination}: {summary}, {}", HumanBytes(size)));
        match followed.inspect_err(|error| self.await_end(error)) {
            Err(error) if !error.is::<Ended>() => Err(error.context(format!("{place} failed"))),
            _ if samples == 0 => bail!("the guest did not run long enough for a sample"),
            _ => Ok(()),
        }
    }

    /// An emulator that has closed its stub is about to end, and its status is wanted.
    fn await_end(&mut self, error: &anyhow::Error) {
        let closed = Instant::now();
        while error.is::<Ended>()
            && closed.elapsed() < GRACE
            && self.emulator.as_mut().is_some_and(|emulator| !emulator.has_ended())
        {
            std::thread::sleep(POLL);
        }
    }

    /// With a command, it tries until that has opened the stub.
    fn connect(&mut self, address: &Address) -> Result<Connection> {
        loop {
            let error = match address.connect() {
                Ok(socket) => return Ok(Connection::new(socket)),
                Err(error) => error,
            };
            let (must_end, is_ours) = (self.must_end(), self.options.gdb.is_none());
            let Some(emulator) = &mut self.emulator else {
                bail!("{error}; start QEMU with -s, or with -gdb and that address");
            };
            if emulator.has_ended() || must_end || is_ours && self.began.elapsed() >= START {
                bail!(
                    "the command did not open it. If that is a script or `make`, have it start QEMU \
                     with -s, and add --gdb localhost:1234"
                );
            }
            std::thread::sleep(POLL);
        }
    }

    /// Intervals are random, so that they cannot fall into step with the guest's own timer.
    fn follow(&mut self, sampler: &mut Sampler, interval: Duration) -> Result<()> {
        let mut flushed = Instant::now();
        while !self.must_end() {
            let wait = interval.mul_f64(0.5 + fastrand::f64());
            self.signals.wait([], wait)?;
            sampler.sample()?;
            if flushed.elapsed() >= FLUSH {
                sampler.flush()?;
                self.console.show_progress(sampler.summary());
                flushed = Instant::now();
            }
        }
        Ok(())
    }
}
