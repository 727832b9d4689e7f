//! Requests to a stub, and its replies.
//!
//! Requests are queued, and go out when a reply is wanted. The protocol allows one at a time. QEMU
//! takes many, and gets them together because the guest waits for each round trip.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::packet::{self, ACKNOWLEDGEMENT, INTERRUPT, Item, REFUSAL};
use crate::text::clean;

pub const PATIENCE: Duration = Duration::from_secs(5);
/// No single wait counts for more, as a longer one means that this process was suspended.
const SLICE: Duration = Duration::from_millis(100);
const MAX_CONSOLE_BYTES: usize = 1 << 20;
const MAX_RETRIES: u32 = 3;
/// A request that only QEMU knows, and how its reply starts.
pub const ONLY_QEMUS: (&str, &[u8]) = ("qqemu.sstepbits", b"ENABLE=");

/// The cause of an error that says so: the target has ended, or its stub has closed the connection.
#[derive(Debug)]
pub struct Ended;

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the stub closed the connection")
    }
}

impl std::error::Error for Ended {}

/// The cause of an error that says so: an answer is overdue, and may still come.
#[derive(Debug)]
pub struct Silent {
    has_answered: bool,
}

impl fmt::Display for Silent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hint = if self.has_answered { "" } else { "; is another debugger attached to it?" };
        write!(f, "it gave no answer in {PATIENCE:?}{hint}")
    }
}

impl std::error::Error for Silent {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// One request at a time, and each packet is acknowledged.
    Acknowledged,
    Unacknowledged,
    /// QEMU takes the next request as the acknowledgement of its last reply. Any spare one would
    /// stop a running guest.
    Pipelined,
}

/// The stub has said that its target stopped.
#[derive(Clone, Copy)]
pub struct Stop {
    pub signal: u8,
    pub at: Instant,
}

enum Heard {
    Reply(Vec<u8>),
    Stop,
}

pub struct Connection {
    socket: File,
    pub(super) pace: Pace,
    pub(super) patience: Duration,
    pub(super) has_answered: bool,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    unsent: VecDeque<Vec<u8>>,
    last_sent: Vec<u8>,
    /// How many requests have been sent and not answered.
    awaited: usize,
    unacknowledged: usize,
    retries: u32,
    owes_acknowledgement: bool,
    /// What the stub has printed since its last reply.
    console: Vec<u8>,
    stop: Option<Stop>,
}

pub fn garbage(bytes: &[u8]) -> anyhow::Error {
    let start = clean(&bytes[..bytes.len().min(40)]);
    anyhow::anyhow!("its answer is not of GDB's protocol: `{start}`")
}

impl Connection {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self {
            socket: socket.into(),
            pace: Pace::Acknowledged,
            patience: PATIENCE,
            has_answered: false,
            incoming: Vec::new(),
            outgoing: Vec::new(),
            unsent: VecDeque::new(),
            last_sent: Vec::new(),
            awaited: 0,
            unacknowledged: 0,
            retries: 0,
            // A stub may have sent something before we came.
            owes_acknowledgement: true,
            console: Vec::new(),
            stop: None,
        }
    }

    pub fn queue(&mut self, request: &str) {
        self.unsent.push_back(packet::framed(request));
    }

    /// Queues a command for QEMU's monitor, whose output [`monitor_reply`](Self::monitor_reply) gives.
    pub fn queue_monitor(&mut self, command: &str) {
        self.queue(&format!("qRcmd,{}", hex::encode(command)));
    }

    /// Asks a running target to stop, before any request that is not sent yet.
    pub(super) fn queue_interrupt(&mut self) {
        self.put(&[INTERRUPT]);
    }

    /// Sends a request that gets no reply, or none that is wanted.
    pub(super) fn send(&mut self, request: &str) -> Result<()> {
        self.last_sent = packet::framed(request);
        self.put(&self.last_sent.clone());
        self.unacknowledged += 1;
        self.flush()
    }

    fn put(&mut self, bytes: &[u8]) {
        let owed = std::mem::take(&mut self.owes_acknowledgement);
        self.outgoing.extend(owed.then_some(ACKNOWLEDGEMENT).iter().chain(bytes));
    }

    /// Sends all that may be sent now.
    pub(super) fn flush(&mut self) -> Result<()> {
        while (self.awaited == 0 || self.pace == Pace::Pipelined)
            && let Some(request) = self.unsent.pop_front()
        {
            self.put(&request);
            (self.last_sent, self.awaited) = (request, self.awaited + 1);
            self.unacknowledged += 1;
        }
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

    /// `None` if the stub has no monitor.
    pub fn ask_monitor(&mut self, command: &str) -> Result<Option<String>> {
        self.queue_monitor(command);
        self.monitor_reply()
    }

    /// The reply to the oldest request that has had none.
    pub fn reply(&mut self) -> Result<Vec<u8>> {
        let mut patience = self.patience;
        loop {
            if let Heard::Reply(reply) = self.hear(&mut patience)? {
                return Ok(reply);
            }
        }
    }

    /// The same, if the stub takes the request and has what it asks for.
    pub fn granted_reply(&mut self) -> Result<Option<Vec<u8>>> {
        let is_refusal = |reply: &[u8]| matches!(reply, [] | [b'E', _, _] | [b'E', b'.', ..]);
        Ok(Some(self.reply()?).filter(|reply| !is_refusal(reply)))
    }

    /// `None` if the stub has no monitor.
    pub fn monitor_reply(&mut self) -> Result<Option<String>> {
        self.console.clear();
        let is_done = self.granted_reply()?.is_some();
        Ok(is_done.then(|| String::from_utf8_lossy(&self.console).into()))
    }

    /// Whether the oldest request, to which the answer is a stop, has got one.
    pub(super) fn stop_reply(&mut self) -> Result<bool> {
        let is_stop = matches!(self.hear(&mut { self.patience })?, Heard::Stop);
        self.awaited = self.awaited.saturating_sub(is_stop.into());
        self.stop = None;
        Ok(is_stop)
    }

    pub(super) fn wait_for_stop(&mut self) -> Result<()> {
        match self.hear(&mut { self.patience })? {
            Heard::Stop => Ok(()),
            Heard::Reply(unasked) => Err(garbage(&unasked)),
        }
    }

    /// Passes over the replies that have come to requests which were given up. Says whether no
    /// more are to come.
    pub(super) fn catch_up(&mut self) -> Result<bool> {
        self.unsent.clear();
        loop {
            let is_unasked = self.awaited == 0;
            match self.listen(&mut Duration::default())? {
                Some(Heard::Reply(reply)) if is_unasked => return Err(garbage(&reply)),
                Some(Heard::Reply(reply)) if reply.starts_with(ONLY_QEMUS.1) => self.awaited = 0,
                Some(Heard::Reply(_)) => {}
                Some(Heard::Stop) | None => return Ok(self.awaited == 0),
            }
        }
    }

    /// How many replies will come before that to the next request, if those not sent are dropped.
    pub(super) fn give_up_requests(&mut self) -> usize {
        self.unsent.clear();
        self.awaited
    }

    /// Whether QEMU has dropped a request since the last call. The latest has had its reply.
    pub(super) fn take_loss(&mut self) -> bool {
        std::mem::take(&mut self.unacknowledged) != 0 && self.pace == Pace::Pipelined
    }

    pub(super) fn take_stop(&mut self) -> Option<Stop> {
        self.stop.take()
    }

    /// Whether the stub has sent anything yet, or has closed the connection.
    pub(super) fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&Default::default())) == Ok(1)
    }

    fn hear(&mut self, patience: &mut Duration) -> Result<Heard> {
        self.flush()?;
        if let Some(heard) = self.listen(patience)? {
            return Ok(heard);
        }
        // QEMU drops a request if its user has let the guest run, so replies cannot just be counted.
        if self.pace == Pace::Pipelined && self.patience == PATIENCE {
            self.queue_interrupt();
            self.queue(ONLY_QEMUS.0);
            self.flush()?;
        }
        bail!(Silent { has_answered: self.has_answered })
    }

    /// `None` once the `patience` is used up.
    fn listen(&mut self, patience: &mut Duration) -> Result<Option<Heard>> {
        let mut is_last_look = false;
        loop {
            while let Some(packet) = self.take_packet()? {
                if let Some(heard) = self.understand(packet)? {
                    return Ok(Some(heard));
                }
            }
            if is_last_look {
                return Ok(None);
            }
            let began = Instant::now();
            is_last_look = patience.is_zero();
            self.receive(SLICE.min(*patience))?;
            *patience = patience.saturating_sub(began.elapsed().min(SLICE));
        }
    }

    fn understand(&mut self, packet: Vec<u8>) -> Result<Option<Heard>> {
        let code = packet.get(1..3).and_then(|digits| Some(hex::decode(digits).ok()?[0]));
        match (packet.first(), code) {
            (Some(b'S' | b'T'), Some(signal)) => {
                self.stop = Some(Stop { signal, at: Instant::now() });
                return Ok(Some(Heard::Stop));
            }
            (Some(b'W' | b'X'), _) => bail!(Ended),
            (Some(b'F'), _) if packet.contains(&b',') => bail!(
                "the guest's semihosting calls come to the debugger; start QEMU with \
                 -semihosting-config target=native"
            ),
            (Some(b'O'), _) if packet != b"OK" => {
                let text = hex::decode(&packet[1..]).map_err(|_| garbage(&packet))?;
                self.console.extend(text.iter().take(MAX_CONSOLE_BYTES - self.console.len()));
                return Ok(None);
            }
            _ => {}
        }
        self.awaited = self.awaited.saturating_sub(1);
        Ok(Some(Heard::Reply(packet)))
    }

    fn take_packet(&mut self) -> Result<Option<Vec<u8>>> {
        while let Some((item, len)) = packet::first(&self.incoming)? {
            self.incoming.drain(..len);
            let (again, fault) = match item {
                Item::Packet(body) => {
                    (self.has_answered, self.retries) = (true, 0);
                    self.owes_acknowledgement = self.pace != Pace::Unacknowledged;
                    if self.pace == Pace::Acknowledged {
                        self.owes_acknowledgement = false;
                        // A stub that has ended may have left more to be read.
                        let _ = self.socket.write_all(&[ACKNOWLEDGEMENT]);
                    }
                    return Ok(Some(body));
                }
                Item::Acknowledgement => {
                    self.unacknowledged = self.unacknowledged.saturating_sub(1);
                    continue;
                }
                Item::Notification => continue,
                Item::Garbage => return Err(garbage(&self.incoming)),
                Item::Damaged => (&[REFUSAL][..], "its answer has a wrong checksum"),
                Item::Refusal => (&self.last_sent[..], "it finds our checksums wrong"),
            };
            ensure!(self.pace == Pace::Acknowledged && self.retries < MAX_RETRIES, fault);
            self.retries += 1;
            self.socket.write_all(again)?;
        }
        Ok(None)
    }

    /// Reads what comes within the `timeout`.
    fn receive(&mut self, timeout: Duration) -> Result<()> {
        match poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&timeout.try_into()?)) {
            Ok(0) | Err(Errno::INTR) => return Ok(()),
            polled => polled?,
        };
        let mut bytes = [0; 8192];
        match self.socket.read(&mut bytes) {
            Ok(0) => bail!(Ended),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => bail!(Ended),
            read => self.incoming.extend(&bytes[..read?]),
        }
        Ok(())
    }
}
