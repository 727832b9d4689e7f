//! Passes the command's output on, looks for the profile's bounds in it, and keeps the progress line
//! out of its way.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};

use super::bounds::{Bounds, Phase, Stream};
use crate::os::output::write_patiently;
use crate::os::supervisor::GRACE;
use crate::text::tell;

struct Shared {
    progress: Option<ProgressBar>,
    /// Progress would wipe out a prompt.
    is_mid_line: bool,
    bounds: Bounds,
    outputs: Vec<Output>,
}

struct Output {
    pipe: Arc<File>,
    /// How much of what is still unread is not the guest's. `None` while all of it is the launcher's.
    to_skip: Option<usize>,
    stream: Stream,
}

pub struct Console {
    shared: Arc<Mutex<Shared>>,
    /// Each is closed once all of an output has been passed on.
    forwarders: Vec<Receiver<()>>,
}

fn locked(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn hide_progress(&mut self) {
        if let Some(progress) = self.progress.take() {
            progress.finish_and_clear();
        }
    }

    /// Reads from an output that is ready. `None` at its end.
    fn read<'b>(&mut self, index: usize, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let Output { pipe, to_skip, stream } = &mut self.outputs[index];
        let len = (&**pipe).read(buffer).ok()?;
        let bytes = &buffer[..len];
        if let Some(to_skip) = to_skip {
            let skipped = len.min(*to_skip);
            *to_skip -= skipped;
            self.bounds.read(stream, &bytes[skipped..]);
        }
        self.is_mid_line = !b"\r\n".contains(bytes.last()?);
        self.hide_progress();
        Some(bytes)
    }
}

impl Console {
    pub fn new(bounds: Bounds) -> Self {
        let shared = Shared { progress: None, is_mid_line: false, bounds, outputs: Vec::new() };
        Self { shared: Arc::new(Mutex::new(shared)), forwarders: Vec::new() }
    }

    /// A thread does it, because the emulator answers no request while its output is held up.
    pub fn forward(&mut self, pipe: OwnedFd, to_standard_error: bool) {
        let (shared, (running, forwarder)) = (Arc::clone(&self.shared), channel());
        let (pipe, index) = (Arc::new(File::from(pipe)), self.forwarders.len());
        let output = Output { pipe: Arc::clone(&pipe), to_skip: None, stream: Stream::default() };
        locked(&shared).outputs.push(output);
        self.forwarders.push(forwarder);
        std::thread::spawn(move || {
            let (_running, mut buffer) = (running, vec![0; 64 << 10]);
            loop {
                // The read is under the lock, so the wait must not be.
                if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], None) == Err(Errno::INTR) {
                    continue;
                }
                let Some(bytes) = locked(&shared).read(index, &mut buffer) else { break };
                // The trace is still worth taking when nobody reads the console any more.
                let _ = match to_standard_error {
                    true => write_patiently(io::stderr(), bytes, || false),
                    false => write_patiently(io::stdout(), bytes, || false),
                };
            }
        });
    }

    /// Looks for the bounds in what is written from now on. Before the first guest runs, `make` may
    /// well print the same words.
    pub fn watch(&self) {
        for Output { pipe, to_skip, .. } in &mut locked(&self.shared).outputs {
            to_skip.get_or_insert_with(|| ioctl_fionread(pipe).unwrap_or(0) as usize);
        }
    }

    pub fn phase(&self) -> Phase {
        locked(&self.shared).bounds.phase
    }

    pub fn show_progress(&self, text: String) {
        let mut shared = locked(&self.shared);
        if !shared.is_mid_line {
            shared.progress.get_or_insert_with(ProgressBar::new_spinner).set_message(text);
        }
    }

    pub fn hide_progress(&self) {
        locked(&self.shared).hide_progress();
    }

    pub fn tell(&self, message: impl std::fmt::Display) {
        self.hide_progress();
        tell(message);
    }

    /// Waits a little for the last output of a command that has ended.
    pub fn finish(&mut self) {
        for forwarder in self.forwarders.drain(..) {
            let _ = forwarder.recv_timeout(GRACE);
        }
    }
}
