//! Requests to stop, and steps that no signal may interrupt.

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use rustix::event::{PollFd, PollFlags, poll};

/// The signals that would end this process before it has tidied up.
pub struct Signals {
    stop: Arc<AtomicBool>,
    /// Readable after a signal.
    arrivals: UnixStream,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (stop, (arrivals, sender)) = (Arc::default(), UnixStream::pair()?);
        arrivals.set_nonblocking(true)?;
        // SIGINT is caught even if it was ignored: a script's `&` does that, and the script still
        // expects `kill -INT` to work.
        let mut requests = vec![SIGINT, SIGTERM, SIGQUIT];
        requests.extend((!hangups_are_ignored()).then_some(SIGHUP));
        for signal in &requests {
            signal_hook::flag::register(*signal, Arc::clone(&stop))?;
        }
        // With SIGXFSZ caught, a file over its limit is an error like a full disk.
        for signal in requests.into_iter().chain([SIGCHLD, SIGXFSZ]) {
            signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        Ok(Self { stop, arrivals })
    }

    pub fn stop_requested(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Forgets the requests so far, so that a further one can be told from them.
    pub fn forget_requests(&self) {
        self.stop.store(false, Ordering::Relaxed);
    }

    /// Sleeps until one of `files` is readable, a signal comes, a child ends or `timeout` is over.
    pub fn wait<'f>(
        &self,
        files: impl IntoIterator<Item = BorrowedFd<'f>>,
        timeout: Duration,
    ) -> io::Result<()> {
        let mut watched: Vec<_> =
            files.into_iter().map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        watched.push(PollFd::new(&self.arrivals, PollFlags::IN));
        match poll(&mut watched, timeout.try_into().ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let _ = (&self.arrivals).read(&mut [0; 64]);
        Ok(())
    }
}

/// Whether this process runs under `nohup`.
#[allow(unsafe_code)]
pub fn hangups_are_ignored() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only fills in `action`, which is valid as zeros too.
    unsafe {
        libc::sigaction(SIGHUP, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Runs `step` with this thread's signals held back until it is over.
#[allow(unsafe_code)]
pub fn uninterrupted<T>(step: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both pointers are to signal sets of our own.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = step();
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}
