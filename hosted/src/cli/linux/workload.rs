//! What is measured, and for how long: a command, running processes or whole CPUs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::linux::open::{Target, Tasks};
use crate::linux::procfs;
use crate::os::process::{Status, exit_code};

#[derive(clap::Args)]
#[group(id = "workload", required = true, multiple = true)]
pub struct Options {
    /// Everything that runs, on every CPU
    #[arg(short, long, conflicts_with = "pid")]
    all_cpus: bool,
    /// Everything that runs on these CPUs, as in 0,2-3; with -p, those processes while on them
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = crate::text::values::cpu_list)]
    cpu: Option<BTreeSet<u32>>,
    /// Running processes, with all their threads
    #[arg(short, long, value_name = "PID", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// The command to measure, with its children. With -a, -C or -p it only says how long; with
    /// none, Ctrl-C does
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Options {
    pub fn target(&self) -> Result<Target> {
        let tasks = if !self.pid.is_empty() {
            let threads = self
                .pid
                .iter()
                .map(|process| procfs::threads_of(*process))
                .collect::<Result<Vec<_>>>()?;
            Tasks::Threads(BTreeSet::from_iter(threads.concat()).into_iter().collect())
        } else if self.all_cpus || self.cpu.is_some() {
            Tasks::All
        } else {
            Tasks::NextChild
        };
        let target = Target { tasks, cpus: self.cpu.clone() };
        target.check().map(|()| target)
    }
}

pub struct Workload<'a> {
    options: &'a Options,
    child: Option<Child>,
    stop: Arc<AtomicBool>,
    /// Readable after a signal.
    signals: UnixStream,
}

impl<'a> Workload<'a> {
    /// Takes the signals over. It comes before the events, which may use up every descriptor.
    pub fn new(options: &'a Options) -> Result<Self> {
        let (stop, (signals, sender)) = (crate::os::process::stop_requests()?, UnixStream::pair()?);
        signals.set_nonblocking(true)?;
        // With SIGXFSZ caught, a file over its limit is an error like a full disk.
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGXFSZ] {
            signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        Ok(Self { options, child: None, stop, signals })
    }

    pub fn launch(&mut self) -> Result<()> {
        let [program, arguments @ ..] = &self.options.command[..] else { return Ok(()) };
        let child =
            Command::new(program).args(arguments).spawn().map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound => anyhow!("command not found"),
                _ => error.into(),
            });
        self.child = Some(child.with_context(|| format!("cannot run {}", program.display()))?);
        Ok(())
    }

    /// Sleeps until one of `files` is readable, a signal comes or `timeout` is over. Says whether
    /// the measurement goes on.
    pub fn wait<'f>(
        &mut self,
        files: impl Iterator<Item = BorrowedFd<'f>>,
        timeout: Duration,
    ) -> Result<bool> {
        let mut watched: Vec<_> =
            files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        watched.push(PollFd::from_borrowed_fd(self.signals.as_fd(), PollFlags::IN));
        match poll(&mut watched, Some(&timeout.try_into()?)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(errno).context("cannot wait for events"),
        }
        let _ = (&self.signals).read(&mut [0; 64]);
        let command_ended =
            self.child.as_mut().map(Child::try_wait).transpose()?.flatten().is_some();
        let processes_ended = !self.options.pid.is_empty()
            && !self.options.pid.iter().any(|process| procfs::is_running(*process));
        Ok(!(command_ended || processes_ended || self.stop.load(Ordering::Relaxed)))
    }

    /// The command's status, unless it was interrupted or only said how long.
    pub fn status(mut self) -> Result<Status> {
        let ended = self.child.as_mut().map(Child::try_wait).transpose()?.flatten();
        Ok(ended
            .filter(|_| !self.stop.load(Ordering::Relaxed))
            .map_or(Status::Done, |status| Status::Command(exit_code(status))))
    }
}

impl Drop for Workload<'_> {
    fn drop(&mut self) {
        let Some(child) = &mut self.child else { return };
        if let Ok(None) = child.try_wait() {
            let _ = kill_process(Pid::from_child(child), Signal::TERM);
        }
        let asked = Instant::now();
        while matches!(child.try_wait(), Ok(None)) && asked.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
