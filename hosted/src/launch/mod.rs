//! Gets between any launcher, such as `make run`, and the QEMUs that it starts.
//!
//! The launcher finds a stand-in first on its `PATH`. That calls us, says what it was given, is told
//! which arguments to use, and becomes the real QEMU. So QEMU keeps the process, files, directory and
//! environment that the launcher meant it to have.

mod accelerator;
mod arguments;
mod folder;
mod guard;
mod invocation;
mod qemu;
pub mod repeatable;
mod stand_in;
mod talk;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

pub use accelerator::Accelerator;
use anyhow::{Context, Result};
pub use arguments::{Instrument, events_socket};
use folder::{Folder, STAND_IN, VARIABLE};
use guard::{Charges, GUARD, Guard};
pub use invocation::Invocation;
use qemu::{Qemu, accept, listen};
use talk::{Greeting, Order, SOCKET, Talk};

use crate::os::process::Status;
use crate::os::qemu::{is_qemu, runs_a_guest};

/// Does the work of a stand-in or a guard, if perfmon's `arguments` say that it is one.
pub fn run_as_helper(arguments: &[OsString]) -> Option<Result<Status>> {
    match arguments {
        [_, role, folder, command @ ..] if role == STAND_IN => {
            Some(stand_in::stand_in(folder.as_ref(), command))
        }
        [_, role] if role == GUARD => {
            guard::guard();
            Some(Ok(Status::Done))
        }
        _ => None,
    }
}

/// How a launcher that gets past the stand-ins can be profiled.
pub fn advice() -> String {
    format!(
        "If it starts QEMU by a path, with a PATH of its own or under sudo, put ${VARIABLE} before \
         QEMU's name there. If QEMU runs in a container, run perfmon there too, or start QEMU with \
         -s and add --gdb localhost:1234"
    )
}

/// The QEMUs of one run of a launcher.
pub struct Launches {
    listener: UnixListener,
    qemus: Vec<Qemu>,
    guard: Guard,
    folder: Folder,
}

/// A stand-in that waits to be told what to do. If this is dropped, it fails and QEMU does not run.
pub struct Call {
    pub invocation: Invocation,
    process: u32,
    talk: Talk,
}

impl Call {
    /// What its QEMU complains of when it is run with `arguments`, in the launcher's environment.
    pub fn complaint(
        &mut self,
        arguments: Vec<OsString>,
        must_end: &dyn Fn() -> bool,
    ) -> Result<String> {
        self.talk.send(&Order::Try(arguments))?;
        self.talk.receive(must_end)
    }
}

impl Launches {
    /// Also gives the command that runs `words` with the stand-ins.
    pub fn new(words: &[OsString]) -> Result<(Self, Command)> {
        let prepare = || {
            let folder = Folder::new()?;
            let (command, listener) =
                (folder.command(words)?, listen(&folder.path().join(SOCKET))?);
            let guard = Guard::spawn()?;
            anyhow::Ok((Self { listener, qemus: Vec::new(), guard, folder }, command))
        };
        prepare().with_context(|| {
            let place = std::env::temp_dir();
            format!("set TMPDIR to another folder, as perfmon cannot work in {}", place.display())
        })
    }

    /// A private folder that the QEMUs can reach.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// It is readable when a stand-in calls.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    pub fn next_call(&mut self, must_end: &dyn Fn() -> bool) -> Result<Option<Call>> {
        while let Some(socket) = accept(&self.listener)? {
            let mut talk = Talk::new(socket)?;
            // One that says nothing was ended by its launcher.
            if let Ok(Greeting { process, invocation }) = talk.receive(must_end) {
                return Ok(Some(Call { invocation, process, talk }));
            }
        }
        Ok(None)
    }

    /// Lets the stand-in become QEMU. Returns the number of QEMUs before it, by which it is known.
    pub fn start(&mut self, mut call: Call, instrument: Instrument) -> Result<usize> {
        let index = self.qemus.len();
        let line = self.folder.path().join(format!("line-{index}"));
        self.qemus.push(Qemu::new(call.talk.socket(), call.process, &line)?);
        let arguments = arguments::instrumented(&call.invocation.arguments, &line, instrument);
        // If its launcher has ended it meanwhile, it is a QEMU that has ended.
        let _ = call.talk.send(&Order::Run(arguments));
        Ok(index)
    }

    /// Looks which QEMUs still run. Should perfmon be killed, they are ended and `draft` is removed.
    pub fn refresh(&mut self, draft: Option<&Path>) -> Result<()> {
        self.qemus.iter_mut().try_for_each(Qemu::refresh)?;
        let processes = self.qemus.iter().filter_map(Qemu::process).collect();
        let (folder, file) = (Some(self.folder.path().into()), draft.map(Into::into));
        self.guard.entrust(Charges { processes, folder, file });
        Ok(())
    }

    pub fn started(&self) -> usize {
        self.qemus.len()
    }

    pub fn is_running(&self, index: usize) -> bool {
        self.qemus[index].process().is_some()
    }

    pub fn is_any_running(&self) -> bool {
        (0..self.started()).any(|index| self.is_running(index))
    }

    /// That QEMU's line to us, while it is open.
    pub fn line(&self, index: usize) -> Result<Option<OwnedFd>> {
        self.qemus[index].line()
    }

    /// Whether a process with this command line is a QEMU whose guest runs without us.
    pub fn got_past(&self, words: &[OsString]) -> bool {
        let name = self.folder.path().file_name().unwrap_or_default().as_bytes();
        let is_ours = |word: &OsString| memchr::memmem::find(word.as_bytes(), name).is_some();
        words.split_first().is_some_and(|(program, arguments)| {
            is_qemu(program.as_ref()) && runs_a_guest(arguments) && !arguments.iter().any(is_ours)
        })
    }
}
