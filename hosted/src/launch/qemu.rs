//! Follows a QEMU that a stand-in has become.
//!
//! Each is given a line to us, as a character device. Its other end is the real QEMU, behind any
//! wrapper and after `-daemonize`, so the line tells which process that is and when it ends.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub struct Qemu {
    /// Until QEMU has opened its line.
    listener: Option<UnixListener>,
    /// The line or, before that, the stand-in's connection, which QEMU inherits. `None` once it has ended.
    socket: Option<UnixStream>,
    process: i32,
}

pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// The next connection, if one is waiting.
pub fn accept(listener: &UnixListener) -> io::Result<Option<UnixStream>> {
    match listener.accept() {
        Ok((socket, _)) => socket.set_nonblocking(false).map(|()| Some(socket)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}

/// The process at the other end of `socket` by its number here, which in a sandbox is not its own.
#[cfg(target_os = "linux")]
fn peer(socket: &UnixStream, _claimed: i32) -> io::Result<i32> {
    Ok(rustix::net::sockopt::socket_peercred(socket)?.pid.as_raw_pid())
}

#[cfg(not(target_os = "linux"))]
fn peer(_: &UnixStream, claimed: i32) -> io::Result<i32> {
    Ok(claimed)
}

fn has_hung_up(socket: &UnixStream) -> bool {
    let mut watched = [PollFd::new(socket, PollFlags::IN)];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().contains(PollFlags::HUP)
}

impl Qemu {
    /// It is to open its line at the path `line`.
    pub fn new(stand_in: &UnixStream, process: u32, line: &Path) -> Result<Self> {
        let (listener, socket) = (Some(listen(line)?), Some(stand_in.try_clone()?));
        Ok(Self { listener, socket, process: peer(stand_in, process as i32)? })
    }

    pub fn refresh(&mut self) -> Result<()> {
        if let Some(line) = self.listener.as_ref().map(accept).transpose()?.flatten() {
            self.process = peer(&line, self.process)?;
            (self.listener, self.socket) = (None, Some(line));
        }
        if self.socket.as_ref().is_some_and(has_hung_up) {
            (self.listener, self.socket) = (None, None);
        }
        Ok(())
    }

    /// Its process, while that runs.
    pub fn process(&self) -> Option<i32> {
        self.socket.as_ref().map(|_| self.process)
    }

    /// Its line, while that is open.
    pub fn line(&self) -> Result<Option<OwnedFd>> {
        let Some(line) = self.socket.as_ref().filter(|_| self.listener.is_none()) else {
            return Ok(None);
        };
        line.set_write_timeout(Some(Duration::from_secs(5)))?;
        Ok(Some(line.try_clone()?.into()))
    }
}
