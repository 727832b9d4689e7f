//! What is measured, and for how long: a command, running processes or whole CPUs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::linux::open::{Target, Tasks};
use crate::linux::procfs;
use crate::os::process::Status;
use crate::os::signals::Signals;
use crate::os::supervisor::{Role, Supervisor};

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
    command: Option<Supervisor<'a>>,
    signals: &'a Signals,
}

impl<'a> Workload<'a> {
    /// Starts the command, if there is one, with `output` as its standard output.
    pub fn launch(options: &'a Options, output: Stdio, signals: &'a Signals) -> Result<Self> {
        let spawn = || Supervisor::spawn(&options.command, Role::Workload, output, signals);
        let command = (!options.command.is_empty()).then(spawn).transpose()?;
        Ok(Self { options, command, signals })
    }

    /// Sleeps until one of `files` is readable, a signal comes or `timeout` is over. Says whether
    /// the measurement goes on.
    pub fn wait<'f>(
        &mut self,
        files: impl Iterator<Item = BorrowedFd<'f>>,
        timeout: Duration,
    ) -> Result<bool> {
        self.signals.wait(files, timeout).context("cannot wait for events")?;
        let command_ended = self.command.as_mut().is_some_and(Supervisor::has_ended);
        let processes_ended = !self.options.pid.is_empty()
            && !self.options.pid.iter().any(|process| procfs::is_running(*process));
        Ok(!(command_ended || processes_ended || self.signals.stop_requested()))
    }

    /// The command's status, unless it was interrupted or only said how long.
    pub fn status(self) -> Status {
        self.command.and_then(Supervisor::finish).map_or(Status::Done, Status::Command)
    }
}
