//! What a stand-in and `perfmon sample` say to each other, as lines of JSON.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::invocation::Invocation;

/// The socket in the private folder that stand-ins call.
pub const SOCKET: &str = "calls";

/// A stand-in's first words.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub process: u32,
    pub invocation: Invocation,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Become QEMU, with these arguments.
    Run(Vec<OsString>),
    /// Run QEMU with these, and answer with what it complains of.
    Try(Vec<OsString>),
}

pub struct Talk(BufReader<UnixStream>);

impl Talk {
    pub fn new(socket: UnixStream) -> Result<Self> {
        socket.set_nonblocking(false)?;
        socket.set_read_timeout(Some(Duration::from_millis(50)))?;
        Ok(Self(BufReader::new(socket)))
    }

    pub fn socket(&self) -> &UnixStream {
        self.0.get_ref()
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        Ok(self.0.get_mut().write_all(&line)?)
    }

    /// Waits for the next message, until the other side has gone or this one `must_end`.
    pub fn receive<T: DeserializeOwned>(&mut self, must_end: &dyn Fn() -> bool) -> Result<T> {
        let mut line = Vec::new();
        loop {
            match self.0.read_until(b'\n', &mut line) {
                Ok(0) => bail!("it has ended"),
                Ok(_) => return Ok(serde_json::from_slice(&line)?),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ensure!(!must_end(), "it gave no answer")
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
