//! One run of `perfmon sample`: its command, its console and its trace, and how they end.

use std::os::fd::BorrowedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};

use super::bounds::{Bounds, Phase};
use super::console::Console;
use super::options::Options;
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
        let console =
            Console::new(Bounds::new(options.from_text.clone(), options.until_text.clone()));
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
        if self.options.from_text.is_some() || self.options.until_text.is_some() {
            command.stderr(Stdio::piped());
        }
        let command = Supervisor::spawn_command(command, Role::Emulator, self.signals)?;
        let command = self.command.insert(command);
        if let Some(output) = command.take_output() {
            self.console.forward(output.into(), self.destination.is_standard_output());
        }
        if let Some(errors) = command.take_errors() {
            self.console.forward(errors.into(), true);
        }
        Ok(())
    }

    fn timed_out(&self) -> bool {
        self.options.timeout.is_some_and(|limit| self.began.elapsed() >= limit)
    }

    pub fn must_end(&self) -> bool {
        let is_closed = self.recording.as_ref().is_some_and(Recording::is_closed);
        let is_closed = is_closed || self.console.phase() == Phase::After;
        is_closed || self.timed_out() || self.signals.stop_requested()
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
        if let Some(limit) = self.options.timeout.filter(|_| self.timed_out()) {
            tell(format_args!("stopping: the timeout of {limit:?} is over"));
        }
        let saved = self.recording.take().map_or(Ok(false), |it| it.finish(self.destination));
        let status = self.command.take().and_then(Supervisor::finish);
        self.console.finish();
        let outcome = followed.and(saved).and_then(|is_saved| match is_saved {
            true => {
                self.tell_of_missing_end();
                Ok(())
            }
            false => Err(self.why_nothing()),
        });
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

    fn tell_of_missing_end(&self) {
        if let (Some(text), Phase::Within) = (&self.options.until_text, self.console.phase()) {
            let text = &text.given;
            tell(format_args!(
                "the console never showed `{text}`, so the profile goes on to the end"
            ));
        }
    }

    fn why_nothing(&self) -> Error {
        match (&self.options.from_text, self.console.phase()) {
            _ if let Some(function) = &self.options.counting.from => {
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
