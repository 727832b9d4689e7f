//! Takes a kernel's stream from a command's output or a serial port, and saves it as it arrives.

mod line;
mod saver;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use line::{Line, Received};
use saver::Saver;

use crate::formats::stream::scanner::{Piece, Scanner};
use crate::os::output::check_writable;
use crate::os::process::{Status, stop_requests};
use crate::text::tell;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("from").required(true).args(["serial", "command"]))]
pub struct Options {
    /// Where to save the trace. Further runs go to NAME.2.perfmon and so on
    #[arg(short, long, value_name = "FILE", default_value = "trace.perfmon")]
    output: PathBuf,
    /// Stop after this many seconds
    #[arg(long, value_name = "S", value_parser = crate::text::values::seconds)]
    timeout: Option<Duration>,
    /// Stop once this many traces are complete
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// The serial port to read, until Ctrl-C
    #[arg(long, value_name = "DEVICE")]
    serial: Option<PathBuf>,
    /// The serial port's speed
    #[arg(long, value_name = "N", default_value_t = 115_200, conflicts_with = "command")]
    baud: u32,
    /// The command whose standard output is the kernel's console
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn capture(options: &Options) -> Result<Status> {
    check_writable(&options.output)?;
    let stop = stop_requests()?;
    let mut line = match &options.serial {
        Some(device) => {
            let line = Line::serial(device, options.baud)?;
            tell(format_args!(
                "listening on {} at {} baud; Ctrl-C ends it",
                device.display(),
                options.baud
            ));
            line
        }
        None => Line::command(&options.command)?,
    };
    let began = Instant::now();
    let (mut scanner, mut saver) = (Scanner::default(), Saver::new(Path::new(&options.output)));
    loop {
        let each = &mut |piece: Piece<'_>| take(piece, &mut saver);
        match line.receive()? {
            Received::Bytes(bytes) => scanner.feed(&bytes, each)?,
            Received::Nothing => scanner.idle(each)?,
            Received::End => break scanner.finish(each)?,
        }
        let timed_out = options.timeout.is_some_and(|limit| began.elapsed() >= limit);
        if timed_out && !line.is_stopping() {
            saver.hide_progress();
            tell(format_args!(
                "stopping: the timeout of {:?} is over",
                options.timeout.unwrap_or_default()
            ));
        }
        if timed_out
            || stop.load(Ordering::Relaxed)
            || options.runs.is_some_and(|runs| saver.complete_runs() >= runs)
        {
            line.stop();
        }
    }
    let saved = saver.finish()?;
    match (line.finish()?, saved) {
        (Some(code @ 1..), None) => {
            tell("no trace arrived");
            Ok(Status::Command(code))
        }
        (Some(code @ 1..), _) => Ok(Status::Command(code)),
        (_, Some(status)) => Ok(status),
        (_, None) => bail!("no trace arrived. Does the kernel call write_trace, or poll a Drain?"),
    }
}

fn take(piece: Piece<'_>, saver: &mut Saver<'_>) -> Result<()> {
    match piece {
        Piece::Packet(packet) => return saver.save(&packet),
        Piece::Bad(kind) => saver.count_bad(kind),
        Piece::Other(bytes) => {
            saver.console_wrote(bytes);
            // The trace is still worth saving when nobody reads the console any more.
            let mut console = std::io::stdout().lock();
            let _ = console.write_all(bytes).and_then(|()| console.flush());
        }
    }
    Ok(())
}
