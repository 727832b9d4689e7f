//! One run of `perfmon sample`: its command, its console and its trace, and how they end.

use std::os::fd::BorrowedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::bounds::{Bounds, Phase};
use super::console::Console;
use super::options::{Options, Run};
use super::recording::Recording;
use crate::os::output::Destination;
use crate::os::process::Status;
use crate::os::signals::Signals;
use crate::os::supervisor::{Role, Supervisor};
use crate::text::tell;

/// Text on the console is noticed within this time.
const POLL: Duration = Duration::from_millis(2);
const PROGRESS: Duration = Duration::from_millis(250);

pub struct Session<'a> {
    pub options: &'a Options,
    pub destination: &'a Destination,
    signals: &'a Signals,
    began: Instant,
    progressed: Instant,
    pub recording: Option<Recording>,
    pub command: Option<Supervisor<'a>>,
    pub console: Console,
}

impl<'a> Session<'a> {
    pub fn new(options: &'a Options, destination: &'a Destination, signals: &'a Signals) -> Self {
        let console = Console::new(Bounds::new(
            options.run.from_text.clone(),
            options.run.until_text.clone(),
        ));
        let (began, progressed) = (Instant::now(), Instant::now());
        Self {
            options,
            destination,
            signals,
            began,
            progressed,
            recording: None,
            command: None,
            console,
        }
    }

    pub fn spawn(&mut self, mut command: Command) -> Result<()> {
        command.stdout(Stdio::piped());
        // That is where QEMU writes what a guest prints by semihosting.
        if self.options.run.from_text.is_some() || self.options.run.until_text.is_some() {
            command.stderr(Stdio::piped());
        }
        let command = Supervisor::spawn_command(command, Role::Emulator, self.signals)?;
        let command = self.command.insert(command);
        if let Some(output) = command.take_output() {
            let is_taken = self.destination.is_standard_output() || self.options.is_test;
            self.console.forward(output.into(), is_taken);
        }
        if let Some(errors) = command.take_errors() {
            self.console.forward(errors.into(), true);
        }
        Ok(())
    }

    fn timed_out(&self) -> bool {
        self.options.timeout.is_some_and(|limit| self.began.elapsed() >= limit)
    }

    /// Whether the guest has come to the bound that ends the profile.
    fn is_closed(&self) -> bool {
        self.recording.as_ref().is_some_and(Recording::is_closed)
            || self.console.phase() == Phase::After
    }

    pub fn must_end(&self) -> bool {
        self.is_closed() || self.timed_out() || self.signals.stop_requested()
    }

    pub fn is_open(&self) -> bool {
        self.console.phase() != Phase::Before
    }

    /// Profiles for a moment, or for less if `bell` becomes readable.
    pub fn work(&mut self, bell: Option<BorrowedFd<'_>>) -> Result<()> {
        let is_open = self.is_open();
        let idle = match &mut self.recording {
            Some(recording) => recording.work(is_open)?.min(POLL),
            None => 5 * POLL,
        };
        Ok(self.signals.wait(bell, idle)?)
    }

    pub fn show_progress(&mut self) {
        if self.progressed.elapsed() >= PROGRESS {
            self.progressed = Instant::now();
            if let Some(summary) = self.recording.as_ref().and_then(Recording::summary) {
                self.console.show_progress(summary);
            }
        }
    }

    /// Saves the trace and ends the command. `followed` is how the profiling went.
    pub fn finish(mut self, followed: Result<()>) -> Result<Status> {
        self.console.hide_progress();
        let timeout = self.options.timeout.filter(|_| self.timed_out());
        if let Some(limit) = timeout.filter(|_| !self.options.is_test) {
            tell(format_args!("stopping: the timeout of {limit:?} is over"));
        }
        // The last of what the guest has run may hold the bound.
        let stopped = self.recording.as_mut().map_or(Ok(()), Recording::stop);
        let has_come_to_function = self.recording.as_ref().is_some_and(Recording::is_closed);
        let saved = self.recording.take().map_or(Ok(false), |it| it.finish(self.destination));
        let status = self.command.take().and_then(Supervisor::finish);
        self.console.finish();
        let is_closed = has_come_to_function || self.is_closed();
        let outcome = followed.and(stopped).and(saved);
        let outcome =
            outcome.and_then(|is_saved| is_saved.then_some(()).ok_or_else(|| self.why_nothing()));
        let missing_end = self.missing_end().filter(|_| !is_closed);
        if self.options.is_test {
            if let Some(limit) = timeout.filter(|_| !is_closed) {
                bail!(
                    "the guest hung: it still ran after {limit:?}. If it never ends, give --until or --until-text"
                );
            }
            ensure!(!self.signals.stop_requested(), "the run was interrupted");
            outcome?;
            ensure!(
                missing_end.is_none(),
                "the guest ended early: {}",
                missing_end.unwrap_or_default()
            );
            return Ok(status.filter(|_| !is_closed).map_or(Status::Done, Status::Command));
        }
        if let Some(missing) = missing_end.filter(|_| outcome.is_ok()) {
            tell(format_args!("{missing}, so the profile goes on to the end"));
        }
        match (status, outcome) {
            (Some(code @ 1..), outcome) => {
                if let Err(error) = outcome {
                    tell(format_args!("{error:#}"));
                }
                Ok(Status::Command(code))
            }
            (_, outcome) => outcome.map(|()| Status::Done),
        }
    }

    /// What has not happened, if the profile has a bound at its end and has not come to it.
    fn missing_end(&self) -> Option<String> {
        let Run { counting, until_text, .. } = &self.options.run;
        let text =
            until_text.as_ref().map(|text| format!("the console never showed `{}`", text.given));
        text.or_else(|| Some(format!("`{}` was never entered", counting.until.as_ref()?)))
    }

    fn why_nothing(&self) -> Error {
        match (&self.options.run.from_text, self.console.phase()) {
            _ if let Some(function) = &self.options.run.counting.from => {
                anyhow!("nothing is saved, as no function called `{function}` was entered")
            }
            (Some(text), Phase::Before) => anyhow!(
                "nothing is saved, as the console never showed `{}`. perfmon reads it from the \
                 command's standard output and error",
                text.given
            ),
            _ => anyhow!("nothing is saved, as the guest did not run long enough for a sample"),
        }
    }
}
