//! What a launcher starts in place of QEMU: it asks `perfmon sample` what to add, and becomes QEMU.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_setfd};

use super::folder::VARIABLE;
use super::invocation::Invocation;
use super::talk::{Greeting, Order, SOCKET, Talk};
use crate::os::process::Status;
use crate::os::qemu::runs_a_guest;

/// Stands in for `command`, which is QEMU with its arguments. It returns only if that does not run.
pub fn stand_in(folder: &Path, command: &[OsString]) -> Result<Status> {
    let (program, arguments) = command
        .split_first()
        .with_context(|| format!("put QEMU and its arguments after ${VARIABLE}"))?;
    let mut qemu = real(folder, program)?;
    let cannot_run = || format!("cannot run {}", program.display());
    let mut kept_open = None;
    if runs_a_guest(arguments) {
        let socket = UnixStream::connect(folder.join(SOCKET));
        let talk =
            Talk::new(socket.context("cannot reach the `perfmon sample` that started this")?)?;
        let talk = kept_open.insert(talk);
        let (arguments, directory) = (arguments.into(), std::env::current_dir()?.into());
        let invocation = Invocation { program: program.clone(), arguments, directory };
        talk.send(&Greeting { process: std::process::id(), invocation })?;
        loop {
            match talk.receive(&|| false) {
                Ok(Order::Run(arguments)) => {
                    qemu.args(arguments);
                    break;
                }
                Ok(Order::Try(arguments)) => {
                    let output = real(folder, program)?.args(arguments).output();
                    let output = output.with_context(cannot_run)?;
                    talk.send(&String::from_utf8_lossy(&output.stderr))?;
                }
                // `perfmon sample` says why.
                Err(_) => return Ok(Status::Command(1)),
            }
        }
        // It closes when QEMU ends, even if that is before QEMU has opened its line.
        fcntl_setfd(talk.socket(), FdFlags::empty())?;
    } else {
        qemu.args(arguments);
    }
    Err(qemu.exec()).with_context(cannot_run)
}

/// `program` in the launcher's environment, but for the stand-ins: it may be a script that starts
/// QEMU by name, and that is not a further QEMU.
fn real(folder: &Path, program: &OsString) -> Result<Command> {
    let mut command = Command::new(program);
    if let Some(path) = std::env::var_os("PATH") {
        let others = std::env::split_paths(&path).filter(|entry| !entry.starts_with(folder));
        command.env("PATH", std::env::join_paths(others)?);
    }
    command.env_remove(VARIABLE);
    Ok(command)
}
