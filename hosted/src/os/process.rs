//! Commands that we run, requests to stop, and exit statuses.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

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

/// A flag that Ctrl-C and a request to terminate set.
pub fn stop_requests() -> Result<Arc<AtomicBool>> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    let requested = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&requested))?;
    }
    Ok(requested)
}

/// A command that runs a kernel. Unless it has been waited for, it is killed when this is dropped.
pub struct Process {
    child: Child,
    /// The command leads a process group, so that what it starts is stopped with it.
    own_group: bool,
    waited_for: bool,
}

impl Process {
    /// Starts the command `words`, and returns it with its standard output.
    pub fn spawn(words: &[OsString]) -> Result<(Self, ChildStdout)> {
        let (program, arguments) = words.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        // Only the foreground group may read a terminal, so an interactive command stays in ours.
        let own_group = !io::stdin().is_terminal();
        if own_group {
            command.process_group(0);
        }
        let child = command.args(arguments).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
        let output = child.stdout.take().context("the command has no output")?;
        Ok((Self { child, own_group, waited_for: false }, output))
    }

    pub fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// Asks it to end.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Its exit status, once it has ended.
    pub fn wait(mut self) -> io::Result<u8> {
        self.waited_for = true;
        self.child.wait().map(exit_code)
    }

    fn signal(&mut self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        if self.own_group {
            let _ = kill_process_group(pid, signal);
        } else if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(pid, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.waited_for {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
