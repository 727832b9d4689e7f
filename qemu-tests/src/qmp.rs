//! Talks to a running QEMU through its machine protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::command::{DEADLINE, ending, output_within};

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({ "execute": command, "arguments": arguments });
        self.0.get_mut().write_all(request.to_string().as_bytes())?;
        for line in (&mut self.0).lines() {
            let mut answer: Value = serde_json::from_str(&line?)?;
            ensure!(answer["error"].is_null(), "QEMU refused {command}: {answer}");
            if let Some(value) = answer.get_mut("return") {
                return Ok(value.take());
            }
        }
        anyhow::bail!("QEMU ended before it answered {command}")
    }
}

/// Runs `command`, which ends in QEMU's arguments, until `talk` is done with that QEMU.
pub fn while_running<T>(
    command: &mut Command,
    talk: impl FnOnce(&mut Monitor) -> Result<T>,
) -> Result<(T, Output)> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("qmp");
    let listener = UnixListener::bind(&socket)?;
    command.arg("-qmp").arg(format!("unix:{}", socket.display()));
    std::thread::scope(|scope| {
        let run = scope.spawn(|| {
            let output = output_within(command, DEADLINE);
            // This ends the wait for a QEMU that never connected.
            _ = UnixStream::connect(&socket);
            output
        });
        let mut monitor = Monitor(BufReader::new(listener.accept()?.0));
        let said = monitor.execute("qmp_capabilities", json!({})).and_then(|_| talk(&mut monitor));
        // QEMU may be gone before it answers.
        _ = monitor.execute("quit", json!({}));
        let output = run.join().expect("waiting does not panic")?;
        Ok((said.with_context(|| ending(&output.stderr))?, output))
    })
}

/// Runs `command` until its guest is off, and gives the instructions that `-icount` has counted.
pub fn icount(command: &mut Command) -> Result<(u64, Output)> {
    while_running(command.arg("-no-shutdown"), |monitor| {
        while monitor.execute("query-status", json!({}))?["status"] != "shutdown" {
            std::thread::sleep(Duration::from_millis(50));
        }
        monitor.execute("query-replay", json!({}))?["icount"].as_u64().context("no icount")
    })
}
