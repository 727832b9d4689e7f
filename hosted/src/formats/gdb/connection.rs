//! Packets to and from a stub.
//!
//! Requests are queued and go out together when a reply is wanted, because the guest waits for each
//! round trip. QEMU takes the next request as the acknowledgement of its last reply.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::text::clean;

const PATIENCE: Duration = Duration::from_secs(5);
/// QEMU's packets have up to 4 KiB.
const MAX_PACKET_BYTES: usize = 1 << 20;
const MAX_MONITOR_BYTES: usize = 64 << 10;
const INTERRUPT: u8 = 3;

/// The cause of an error that says so: the emulator has ended, or has closed the connection.
#[derive(Debug)]
pub struct Ended;

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the stub closed the connection")
    }
}

impl std::error::Error for Ended {}

pub struct Connection {
    socket: File,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    owes_acknowledgement: bool,
    has_answered: bool,
    /// When the stub last said that the guest has stopped, until that is taken.
    stopped_at: Option<Instant>,
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

fn garbage(bytes: &[u8]) -> anyhow::Error {
    anyhow::anyhow!(
        "its answer is not of GDB's protocol: `{}`",
        clean(&bytes[..bytes.len().min(40)])
    )
}

impl Connection {
    pub fn new(socket: OwnedFd) -> Self {
        let (incoming, outgoing, owes_acknowledgement, has_answered, stopped_at) =
            Default::default();
        Self {
            socket: socket.into(),
            incoming,
            outgoing,
            owes_acknowledgement,
            has_answered,
            stopped_at,
        }
    }

    pub fn queue(&mut self, request: &str) {
        self.acknowledge();
        let _ = write!(self.outgoing, "${request}#{:02x}", checksum(request.as_bytes()));
    }

    /// Queues a command for QEMU's monitor, whose output [`monitor_reply`](Self::monitor_reply) gives.
    pub fn queue_monitor(&mut self, command: &str) {
        self.queue(&format!("qRcmd,{}", hex::encode(command)));
    }

    /// Queues the request to stop a running guest. One that is stopped ignores it.
    pub fn queue_interrupt(&mut self) {
        self.acknowledge();
        self.outgoing.push(INTERRUPT);
    }

    fn acknowledge(&mut self) {
        self.outgoing.extend(std::mem::take(&mut self.owes_acknowledgement).then_some(b'+'));
    }

    pub fn flush(&mut self) -> Result<()> {
        self.acknowledge();
        let written = self.socket.write_all(&self.outgoing);
        self.outgoing.clear();
        written.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ended.into(),
            _ => error.into(),
        })
    }

    pub fn ask(&mut self, request: &str) -> Result<Vec<u8>> {
        self.queue(request);
        self.reply()
    }

    /// The reply to the oldest request that has had none.
    pub fn reply(&mut self) -> Result<Vec<u8>> {
        if !self.outgoing.is_empty() {
            self.flush()?;
        }
        let deadline = Instant::now() + PATIENCE;
        let hint = if self.has_answered { "" } else { "; is another debugger attached to it?" };
        self.next_reply(deadline)?
            .with_context(|| format!("it gave no answer in {PATIENCE:?}{hint}"))
    }

    /// The bytes that a reply gives in hexadecimal. `None` if the stub refuses or lacks the request.
    pub fn bytes_reply(&mut self) -> Result<Option<Vec<u8>>> {
        match &self.reply()?[..] {
            [] | [b'E', _, _] => Ok(None),
            digits => hex::decode(digits).map(Some).map_err(|_| garbage(digits)),
        }
    }

    /// `None` if the stub has no monitor.
    pub fn monitor_reply(&mut self) -> Result<Option<String>> {
        let mut output = Vec::new();
        loop {
            match &self.reply()?[..] {
                b"OK" => return Ok(Some(String::from_utf8_lossy(&output).into())),
                [] | [b'E', _, _] => return Ok(None),
                [b'O', digits @ ..] if !digits.is_empty() && output.len() < MAX_MONITOR_BYTES => {
                    output.extend(hex::decode(digits).map_err(|_| garbage(digits))?)
                }
                other => return Err(garbage(other)),
            }
        }
    }

    /// When the stub has said that the guest stopped, if it has since the last call.
    pub fn take_stop(&mut self) -> Result<Option<Instant>> {
        match self.next_reply(Instant::now())? {
            Some(unasked) => Err(garbage(&unasked)),
            None => Ok(self.stopped_at.take()),
        }
    }

    /// Deals with the packets that the stub sends of its own accord, as far as the next other one.
    fn next_reply(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>> {
        loop {
            while let Some(packet) = self.take_packet()? {
                match packet.first() {
                    Some(b'S' | b'T') => self.stopped_at = Some(Instant::now()),
                    Some(b'W' | b'X') => bail!(Ended),
                    Some(b'F') => bail!(
                        "the guest's semihosting calls come to the debugger; start QEMU with \
                         -semihosting-config target=native"
                    ),
                    _ => return Ok(Some(packet)),
                }
            }
            // A stub that never stops sending must not hold this up for ever.
            if Instant::now() > deadline + PATIENCE || !self.receive(deadline)? {
                return Ok(None);
            }
        }
    }

    fn take_packet(&mut self) -> Result<Option<Vec<u8>>> {
        self.incoming.drain(..self.incoming.iter().take_while(|byte| **byte == b'+').count());
        let rest = match &self.incoming[..] {
            [] => return Ok(None),
            [b'$', rest @ ..] => rest,
            other => return Err(garbage(other)),
        };
        let Some(end) = memchr::memchr(b'#', rest).filter(|end| end + 3 <= rest.len()) else {
            ensure!(rest.len() <= MAX_PACKET_BYTES, "it sends a packet of over 1 MiB");
            return Ok(None);
        };
        let (body, sum) = (rest[..end].to_vec(), &rest[end + 1..end + 3]);
        ensure!(hex::decode(sum) == Ok(vec![checksum(&body)]), "its answer has a wrong checksum");
        self.incoming.drain(..end + 4);
        (self.owes_acknowledgement, self.has_answered) = (true, true);
        Ok(Some(body))
    }

    /// Reads what has come by the `deadline`, and says whether anything has.
    fn receive(&mut self, deadline: Instant) -> Result<bool> {
        let left = deadline.saturating_duration_since(Instant::now()).try_into()?;
        match poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&left)) {
            Ok(0) => return Ok(false),
            Err(Errno::INTR) => return Ok(true),
            polled => polled?,
        };
        let mut bytes = [0; 8192];
        match self.socket.read(&mut bytes) {
            Ok(0) => bail!(Ended),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => bail!(Ended),
            read => self.incoming.extend(&bytes[..read?]),
        }
        Ok(true)
    }
}

impl Drop for Connection {
    /// Lets the guest run on. A busy stub reads this when it gets round to our connection.
    fn drop(&mut self) {
        self.outgoing.clear();
        self.queue_interrupt();
        self.queue("D");
        // Closing with replies unread could make the stub lose the request.
        let deadline =
            Instant::now() + if self.has_answered { PATIENCE / 10 } else { Duration::ZERO };
        if self.flush().is_ok() {
            while self.next_reply(deadline).is_ok_and(|reply| {
                reply.is_some_and(|reply| reply != b"OK") && Instant::now() < deadline
            }) {}
        }
    }
}
