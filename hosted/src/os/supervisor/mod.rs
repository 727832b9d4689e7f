//! Runs a command, and leaves neither its processes nor its terminal modes behind.
//!
//! The command stays in our process group, so its console, Ctrl-C and Ctrl-Z work as if the shell
//! had started it. What it starts is found by ancestry. A group of its own would be simpler to
//! signal, but wrappers such as `timeout` leave their group, and only one group can read a terminal.
//!
//! A process supervises one command at a time, because this waits for all of its children.

mod terminal;
mod tree;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{ChildStderr, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, WaitOptions, wait};
use terminal::Terminal;
use tree::Tree;

use super::signals::{Signals, hangups_are_ignored};
use crate::text::tell;

/// How long a command has to end after it is asked to.
pub const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

/// What a command is run for, which decides how it is ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It runs a kernel for us. Nothing of it outlives us, and after [`GRACE`] it is killed.
    Emulator,
    /// It is the user's own work. As with perf, it may leave processes running when it ends by
    /// itself, and may take its time when it is asked to end. A further request kills it.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    Workload,
}

/// A running command. Dropping this ends it, and puts the terminal back as it was.
pub struct Supervisor<'a> {
    signals: &'a Signals,
    role: Role,
    output: Option<ChildStdout>,
    errors: Option<ChildStderr>,
    exit_code: Option<u8>,
    stopping_since: Option<Instant>,
    tree: Tree,
    terminal: Terminal,
}

impl<'a> Supervisor<'a> {
    /// Starts the command `words`, with `output` as its standard output.
    pub fn spawn(
        words: &[OsString],
        role: Role,
        output: Stdio,
        signals: &'a Signals,
    ) -> Result<Self> {
        let (program, arguments) = words.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments).stdout(output);
        Self::spawn_command(command, role, signals)
    }

    pub fn spawn_command(mut command: Command, role: Role, signals: &'a Signals) -> Result<Self> {
        if role == Role::Emulator {
            #[cfg(target_os = "linux")]
            end_with_us(&mut command);
            // QEMU ends at a hangup even under nohup, so it leaves the group that gets one.
            if hangups_are_ignored() && !rustix::termios::isatty(std::io::stdin()) {
                command.process_group(0);
            }
        }
        let (mut tree, terminal) = (Tree::of_next_child(), Terminal::save());
        let child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("command not found"),
            _ => error.into(),
        });
        let mut child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        tree.command = Some(Pid::from_child(&child));
        Ok(Self {
            signals,
            role,
            output: child.stdout.take(),
            errors: child.stderr.take(),
            exit_code: None,
            stopping_since: None,
            tree,
            terminal,
        })
    }

    /// The command's standard output, if that is a pipe.
    pub fn take_output(&mut self) -> Option<ChildStdout> {
        self.output.take()
    }

    /// The command's standard error, if that is a pipe.
    pub fn take_errors(&mut self) -> Option<ChildStderr> {
        self.errors.take()
    }

    /// Each process of the command with its arguments. Only Linux tells them.
    pub fn command_lines(&mut self) -> Vec<(Pid, Vec<OsString>)> {
        self.tree.command_lines()
    }

    /// The command's status as a shell would give it, if it has ended of its own accord.
    pub fn status(&mut self) -> Option<u8> {
        self.ended_by_itself().then_some(self.exit_code).flatten()
    }

    /// Whether the command itself has ended. What it started may still run.
    pub fn has_ended(&mut self) -> bool {
        // Adopted orphans are our children too.
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
            if self.tree.command.take_if(|command| *command == child).is_some() {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                self.exit_code = Some(status.exit_status().or(by_signal).unwrap_or(1) as u8);
            }
        }
        self.exit_code.is_some()
    }

    /// Asks the command and all that it started to end, and returns at once.
    pub fn stop(&mut self) {
        if self.stopping_since.is_none() {
            self.stopping_since = Some(Instant::now());
            self.tree.terminate();
        }
    }

    /// Ends it, and returns its [`status`](Self::status).
    pub fn finish(mut self) -> Option<u8> {
        self.status()
    }

    /// Ctrl-C reaches the command as well as us, so it may be gone before we ask.
    fn ended_by_itself(&mut self) -> bool {
        self.has_ended() && self.stopping_since.is_none() && !self.signals.stop_requested()
    }

    pub fn all_have_ended(&mut self) -> bool {
        self.has_ended();
        self.tree.is_empty()
    }

    /// Waits until all have ended or `enough` says so, and returns whether they have.
    fn wait_for_all(&mut self, mut enough: impl FnMut(&mut Self) -> bool) -> bool {
        while !self.all_have_ended() {
            if enough(self) {
                return false;
            }
            self.tree.terminate_orphans();
            std::thread::sleep(POLL);
        }
        true
    }

    fn end_all(&mut self) {
        self.stop();
        self.signals.forget_requests();
        let asked = self.stopping_since.unwrap_or_else(Instant::now);
        if self.wait_for_all(|_| asked.elapsed() >= GRACE) {
            return;
        }
        if self.role == Role::Workload {
            tell("waiting for the command to end; Ctrl-C kills it");
            self.wait_for_all(|this| this.signals.stop_requested());
        }
        // Another user's process cannot be killed, and one that waits for a device may not die.
        let killed = Instant::now();
        if !self.wait_for_all(|this| !this.tree.kill() || killed.elapsed() >= 5 * GRACE) {
            tell(format_args!("cannot end the command's processes: {}", self.tree));
        }
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        if self.role == Role::Emulator || !self.ended_by_itself() {
            self.end_all();
            self.terminal.restore();
        }
    }
}

/// Has the command asked to end even if we are killed outright.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn end_with_us(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    // SAFETY: between fork and exec this makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
}
