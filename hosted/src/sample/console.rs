//! Passes the emulator's output on, and keeps the progress line out of its way.

use std::io::{self, Read};
use std::process::ChildStdout;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;

use crate::os::output::write_patiently;
use crate::os::supervisor::GRACE;

#[derive(Default)]
struct Screen {
    progress: Option<ProgressBar>,
    /// Progress would wipe out a prompt.
    is_mid_line: bool,
}

#[derive(Default)]
pub struct Console {
    screen: Arc<Mutex<Screen>>,
    /// It is closed once all output has been passed on.
    forwarder: Option<Receiver<()>>,
}

fn locked(screen: &Mutex<Screen>) -> MutexGuard<'_, Screen> {
    screen.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Console {
    /// A thread does it, because the emulator answers no request while its output is held up.
    pub fn forward(&mut self, mut output: ChildStdout, to_standard_error: bool) {
        let (screen, (running, forwarder)) = (Arc::clone(&self.screen), channel());
        self.forwarder = Some(forwarder);
        std::thread::spawn(move || {
            let (_running, mut bytes) = (running, vec![0; 64 << 10]);
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                {
                    let mut screen = locked(&screen);
                    screen.progress.take().iter().for_each(ProgressBar::finish_and_clear);
                    screen.is_mid_line = !b"\r\n".contains(&bytes[len - 1]);
                }
                // The trace is still worth taking when nobody reads the console any more.
                let _ = match to_standard_error {
                    true => write_patiently(io::stderr(), &bytes[..len], || false),
                    false => write_patiently(io::stdout(), &bytes[..len], || false),
                };
            }
        });
    }

    pub fn show_progress(&self, text: String) {
        let mut screen = locked(&self.screen);
        if !screen.is_mid_line {
            screen.progress.get_or_insert_with(ProgressBar::new_spinner).set_message(text);
        }
    }

    pub fn hide_progress(&self) {
        locked(&self.screen).progress.take().iter().for_each(ProgressBar::finish_and_clear);
    }

    /// Waits a little for the last output of an emulator that has ended.
    pub fn finish(self) {
        self.forwarder.map(|forwarder| forwarder.recv_timeout(GRACE));
    }
}
