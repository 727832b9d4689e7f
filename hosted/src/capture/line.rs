//! The line that a kernel's bytes come down: a serial port, or a command's standard output.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::os::process::Process;

const POLL: Duration = Duration::from_millis(50);
/// How long a command has to end after it is asked to, and its pipe to close after it has ended.
const GRACE: Duration = Duration::from_secs(2);

pub enum Received {
    Bytes(Vec<u8>),
    Nothing,
    End,
}

pub struct Line {
    chunks: Receiver<io::Result<Vec<u8>>>,
    child: Option<Process>,
    stopping_since: Option<Instant>,
    last_heard: Instant,
}

impl Line {
    pub fn serial(device: &Path, baud: u32) -> Result<Self> {
        let port = serialport::new(device.to_string_lossy(), baud).timeout(POLL).open();
        Ok(Self::new(
            port.with_context(|| format!("cannot open the serial port {}", device.display()))?,
            None,
        ))
    }

    pub fn command(words: &[OsString]) -> Result<Self> {
        let (process, output) = Process::spawn(words)?;
        Ok(Self::new(output, Some(process)))
    }

    /// A thread reads, so that a silent line cannot hold up the timeout.
    fn new(mut input: impl Read + Send + 'static, child: Option<Process>) -> Self {
        let (sender, chunks) = sync_channel(64);
        std::thread::spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            loop {
                let chunk = match input.read(&mut bytes) {
                    Err(error)
                        if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) =>
                    {
                        continue;
                    }
                    // A serial port that is unplugged, or a terminal that is closed, ends the line.
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return,
                    Err(error)
                        if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) =>
                    {
                        return;
                    }
                    Ok(0) => return,
                    read => read.map(|len| bytes[..len].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    return;
                }
            }
        });
        Self { chunks, child, stopping_since: None, last_heard: Instant::now() }
    }

    pub fn receive(&mut self) -> Result<Received> {
        let patience = if self.child.is_some() { GRACE } else { Duration::ZERO };
        if self.stopping_since.is_some_and(|since| since.elapsed() >= patience) {
            return Ok(Received::End);
        }
        let closed = match self.chunks.recv_timeout(POLL) {
            Ok(chunk) => {
                self.last_heard = Instant::now();
                return Ok(Received::Bytes(chunk.context("cannot read the kernel's output")?));
            }
            Err(error) => error == RecvTimeoutError::Disconnected,
        };
        let ended = self.child.as_mut().map_or(Ok(closed), Process::has_ended)?;
        // Something that the command left behind may hold the pipe open.
        if ended && (closed || self.last_heard.elapsed() >= GRACE) {
            return Ok(Received::End);
        }
        if closed {
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(Received::Nothing)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping_since.is_some()
    }

    /// Asks the command to end. What it has written is still received.
    pub fn stop(&mut self) {
        if !self.is_stopping() {
            self.stopping_since = Some(Instant::now());
            self.child.iter_mut().for_each(Process::terminate);
        }
    }

    /// The command's exit status, if it ended of its own accord.
    pub fn finish(self) -> Result<Option<u8>> {
        if self.is_stopping() {
            return Ok(None);
        }
        Ok(self.child.map(Process::wait).transpose()?)
    }
}
