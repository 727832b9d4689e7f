//! Profiles the guest behind the stub that `--gdb` gives.

use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::pause::Address;
use super::recording::Recording;
use super::session::Session;
use crate::launch::Invocation;
use crate::os::process::Status;
use crate::os::supervisor::GRACE;
use crate::text::tell;

pub fn profile(mut session: Session<'_>, address: &Address) -> Result<Status> {
    if let Some((program, arguments)) = session.options.run.command.split_first() {
        let mut command = Command::new(program);
        command.args(arguments);
        session.spawn(command)?;
    }
    let followed = follow(&mut session, address);
    session.finish(followed)
}

fn follow(session: &mut Session<'_>, address: &Address) -> Result<()> {
    let options = session.options;
    let stub = connect(session, address)
        .with_context(|| format!("cannot reach the GDB stub at {address}"))?;
    session.console.watch();
    if options.method.is_none() {
        tell("pausing the guest for samples, as a GDB stub cannot count instructions");
    }
    let qemu = options.run.command.split_first().map(|(program, arguments)| Invocation {
        program: program.clone(),
        arguments: arguments.into(),
        directory: ".".into(),
    });
    let places = options.places(qemu.as_ref());
    let (recording, is_open) =
        (Recording::by_pausing(options, places, session.destination)?, session.is_open());
    if let Some(pauser) = session.recording.insert(recording).pauser() {
        pauser.connect(stub, is_open)?;
    }
    while !session.must_end()
        && session.recording.as_mut().and_then(Recording::pauser).is_some_and(|it| !it.has_ended)
    {
        session.show_progress();
        session.work(None)?;
    }
    // An emulator that has closed its stub is about to end, and its status is wanted.
    let closed = Instant::now();
    while !session.must_end()
        && closed.elapsed() < GRACE
        && session.command.as_mut().is_some_and(|command| !command.has_ended())
    {
        session.work(None)?;
    }
    Ok(())
}

/// With a command, it tries until that has opened the stub.
fn connect(session: &mut Session<'_>, address: &Address) -> Result<OwnedFd> {
    loop {
        let error = match address.connect() {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        let Some(command) = &mut session.command else {
            bail!("{error}; start QEMU with -s, or with -gdb and that address");
        };
        if command.has_ended() || session.must_end() {
            bail!("the command did not open it. Have it start QEMU with -s, or leave --gdb out");
        }
        session.work(None)?;
    }
}
