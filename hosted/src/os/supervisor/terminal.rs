//! Puts back what a command changed about the terminal, and had no chance to put back itself.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
use rustix::process::{getpgrp, test_kill_process_group};
use rustix::termios::{
    LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp,
};

use crate::os::signals::uninterrupted;

pub struct Terminal {
    modes: Option<(OwnedFd, Termios)>,
    /// QEMU makes standard input non-blocking, and the shell shares that flag.
    input_flags: Option<OFlags>,
}

impl Terminal {
    pub fn save() -> Self {
        let terminal = if io::stdin().is_terminal() {
            io::stdin().as_fd().try_clone_to_owned()
        } else {
            File::open("/dev/tty").map(OwnedFd::from)
        };
        let modes = terminal.ok().filter(is_ours).and_then(|terminal| {
            let modes = tcgetattr(&terminal).ok()?;
            // Raw modes are those of a pager that we are piped into, which puts back its own.
            let is_pagers =
                !modes.local_modes.contains(LocalModes::ICANON) && !io::stdout().is_terminal();
            (!is_pagers).then_some((terminal, modes))
        });
        Self { modes, input_flags: fcntl_getfl(io::stdin()).ok() }
    }

    pub fn restore(&self) {
        if let Some(flags) = self.input_flags {
            let _ = fcntl_setfl(io::stdin(), flags);
        }
        let Some((terminal, modes)) = &self.modes else { return };
        // A command may have died as the foreground job. Taking over from it raises SIGTTOU.
        if tcgetpgrp(terminal).is_ok_and(|job| test_kill_process_group(job) == Err(Errno::SRCH)) {
            let _ = uninterrupted(|| tcsetpgrp(terminal, getpgrp()));
        }
        if is_ours(terminal) {
            let _ = tcsetattr(terminal, OptionalActions::Now, modes);
        }
    }
}

/// While we are a background job, the modes are the shell's or another job's.
fn is_ours(terminal: &OwnedFd) -> bool {
    tcgetpgrp(terminal).ok().is_none_or(|job| job == getpgrp())
}
