//! Hears from QEMU that a guest has stopped for good.
//!
//! If a guest asks to shut down just as it is being paused, QEMU forgets the request, and its stub
//! reports an ordinary pause. Only an event on a monitor tells. QEMU is given such a monitor when
//! its options would keep it after a shutdown.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::launch::events_socket;

pub struct Events {
    monitor: BufReader<UnixStream>,
    line: Vec<u8>,
    has_stopped: bool,
}

/// The path that a QEMU which we started has connected `socket` to. `None` if we made the connection.
pub fn own_path(socket: &OwnedFd) -> Option<PathBuf> {
    Some(UnixStream::from(socket.try_clone().ok()?).local_addr().ok()?.as_pathname()?.into())
}

impl Events {
    /// `None` if the QEMU on the `line` has no such monitor.
    pub fn beside(line: &std::path::Path) -> Result<Option<Self>> {
        let path = events_socket(line);
        let connect = || {
            let mut monitor = BufReader::new(UnixStream::connect(&path)?);
            monitor.get_ref().set_read_timeout(Some(Duration::from_secs(30)))?;
            monitor.read_line(&mut String::new())?;
            monitor.get_mut().write_all(b"{\"execute\":\"qmp_capabilities\"}\n")?;
            monitor.read_line(&mut String::new())?;
            monitor.get_ref().set_nonblocking(true)?;
            io::Result::Ok(Self { monitor, line: Vec::new(), has_stopped: false })
        };
        path.exists().then(connect).transpose().context("its monitor does not answer")
    }

    /// Whether the guest has asked to be stopped since it last ran on.
    pub fn has_stopped(&mut self) -> bool {
        while self.monitor.read_until(b'\n', &mut self.line).is_ok_and(|len| len != 0) {
            let event = serde_json::from_slice::<Value>(&self.line).unwrap_or_default();
            let is_end = event["event"] == "SHUTDOWN" || event["data"]["action"] == "pause";
            self.has_stopped = is_end || self.has_stopped && event["event"] != "RESUME";
            self.line.clear();
        }
        self.has_stopped
    }
}
