//! Where a stub listens.

use std::fmt;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    /// Takes what GDB's `target remote` and QEMU's `-gdb` do, and a port alone.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix:").or(text.contains('/').then_some(text)) {
            return Ok(Self::Unix(path.into()));
        }
        let (host, port) = text.trim_start_matches("tcp:").rsplit_once(':').unwrap_or(("", text));
        let port = port.parse().context("expected HOST:PORT, or a socket's path such as ./gdb")?;
        let host = if host.is_empty() { "localhost" } else { host.trim_matches(['[', ']']) };
        Ok(Self::Tcp { host: host.into(), port })
    }

    pub fn connect(&self) -> io::Result<OwnedFd> {
        let (host, port) = match self {
            Self::Unix(path) => {
                let socket = UnixStream::connect(path)?;
                return socket.set_write_timeout(Some(PATIENCE)).map(|()| socket.into());
            }
            Self::Tcp { host, port } => (&**host, *port),
        };
        let mut attempt = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in (host, port).to_socket_addrs()? {
            attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
        }
        let socket = attempt?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(PATIENCE)).map(|()| socket.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
