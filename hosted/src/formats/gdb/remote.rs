//! Stops a stub's target, lets it run, and leaves it.
//!
//! Only a stop that we asked for is ended by us. Any other is the target's own or its user's.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::connection::{Connection, Ended, ONLY_QEMUS, PATIENCE, Pace, Silent, Stop};
use super::target::{self, Cluster};
use crate::text::tell;

const SIGINT: u8 = 2;
const SIGTRAP: u8 = 5;
/// QEMU shows each cluster of CPUs as a process, and has no request that lists them.
const MAX_CLUSTERS: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Qemu,
    /// It debugs a process, as gdbserver does.
    Process,
    /// Any other, such as OpenOCD or probe-rs.
    Probe,
}

/// From our letting the target run to our pausing it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub ended: Instant,
    pub length: Duration,
    /// The part after we had asked it to stop.
    pub delay: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running {
        since: Instant,
    },
    /// By us. The run before it is kept until it is taken, if we started that.
    Paused(Option<Run>),
    /// By its user, who may let it run again.
    Held,
    /// It has shut down or crashed, or has met a breakpoint.
    Finished,
}

pub struct Remote {
    pub line: Connection,
    /// Known from [`attach`](Self::attach) on.
    pub dialect: Dialect,
    /// What QEMU's monitor is told before we leave.
    pub last_command: Option<String>,
    /// Those that we are attached to, if the stub numbers them.
    processes: Vec<u64>,
    state: State,
    /// When we asked it to stop, until it is known whether it has.
    interrupted: Option<Instant>,
}

impl Remote {
    /// Greets the stub. A stub stops its target when a debugger comes.
    pub fn new(socket: OwnedFd) -> Result<Self> {
        let mut this = Self {
            line: Connection::new(socket),
            dialect: Dialect::Probe,
            last_command: None,
            processes: Vec::new(),
            state: State::Paused(None),
            interrupted: None,
        };
        // QEMU stays in multiprocess mode once any GDB has asked for it, so there is no doing without.
        this.line.queue("qSupported:multiprocess+;xmlRegisters=i386");
        this.line.flush()?;
        Ok(this)
    }

    pub fn has_answered(&self) -> bool {
        self.line.is_readable()
    }

    /// Settles how to talk, and gives the target's CPUs.
    pub fn attach(&mut self) -> Result<Vec<Cluster>> {
        let features = self.line.reply()?;
        let offers = |name: &str| features.split(|it| *it == b';').any(|it| it == name.as_bytes());
        if self.line.ask(ONLY_QEMUS.0)?.starts_with(ONLY_QEMUS.1) {
            self.attach_to_qemu()?;
        } else {
            if offers("QStartNoAckMode+") && self.line.ask("QStartNoAckMode")? == b"OK" {
                self.line.pace = Pace::Unacknowledged;
            }
            if offers("QPassSignals+") {
                self.dialect = Dialect::Process;
                // Otherwise each signal to the process would stop it.
                let others = (1..0x98).filter(|signal| ![SIGINT, SIGTRAP].contains(signal));
                let others = Vec::from_iter(others.map(|signal| format!("{signal:x}")));
                self.line.ask(&format!("QPassSignals:{}", others.join(";")))?;
            }
            self.line.queue("?");
            self.line.stop_reply()?;
        }
        let threads = target::threads(&mut self.line)?;
        if self.dialect != Dialect::Qemu {
            self.processes = threads.iter().filter_map(|thread| thread.process).collect();
            self.processes.dedup();
        }
        target::clusters(&mut self.line, threads)
    }

    fn attach_to_qemu(&mut self) -> Result<()> {
        (self.dialect, self.line.pace, self.processes) = (Dialect::Qemu, Pace::Pipelined, vec![1]);
        // An earlier GDB's choice of physical addresses outlasts it.
        self.line.ask("Qqemu.PhyMemMode:0")?;
        let status = self.line.ask_monitor("info status")?.unwrap_or_default();
        let ends =
            ["(shutdown)", "(guest-panicked)", "(internal-error)", "(io-error)", "(watchdog)"];
        if ends.iter().any(|end| status.contains(end)) {
            self.hold();
        }
        (1..=MAX_CLUSTERS).for_each(|process| self.line.queue(&format!("vAttach;{process:x}")));
        let mut attached = Vec::new();
        for process in 1..=MAX_CLUSTERS {
            attached.extend(self.line.stop_reply()?.then_some(process));
        }
        self.processes = attached;
        Ok(())
    }

    /// Asks the target to stop. Requests that are queued next find it stopped, if this is true.
    pub fn interrupt(&mut self) -> Result<bool> {
        if !self.look()? {
            return Ok(false);
        }
        match (self.state, self.dialect) {
            (State::Paused(_), _) => return Ok(true),
            // QEMU does not say when its user lets a guest go on, and ignores this while it is stopped.
            (State::Running { .. }, _) | (_, Dialect::Qemu) => self.line.queue_interrupt(),
            (State::Held | State::Finished, _) => anyhow::bail!(Ended),
        }
        self.interrupted = Some(Instant::now());
        if self.dialect != Dialect::Qemu {
            self.line.wait_for_stop()?;
        }
        Ok(true)
    }

    /// Takes what the stub has sent. False while it still owes replies from an earlier pause.
    pub fn look(&mut self) -> Result<bool> {
        let is_caught_up = self.line.catch_up()?;
        if is_caught_up {
            self.notice_stop();
        }
        Ok(is_caught_up)
    }

    fn notice_stop(&mut self) {
        let interrupted = self.interrupted.take();
        let Some(Stop { signal, at }) = self.line.take_stop() else { return };
        // Some probes do not know why a CPU has halted, or give one reason for all.
        let is_vague = self.dialect == Dialect::Probe && matches!(signal, 0 | SIGTRAP);
        match (self.state, interrupted) {
            _ if signal != SIGINT && !is_vague => self.hold(),
            (State::Running { since }, Some(asked)) => {
                self.state =
                    State::Paused(Some(Run { ended: at, length: at - since, delay: at - asked }));
            }
            (_, Some(_)) => self.state = State::Paused(None),
            (State::Running { .. }, None) if self.dialect == Dialect::Qemu => {
                self.state = State::Held
            }
            (State::Running { .. }, None) => self.hold(),
            (_, None) => {}
        }
    }

    /// The run that we have just ended. It is asked for after a reply to a request that followed
    /// [`interrupt`](Self::interrupt).
    pub fn take_run(&mut self) -> Option<Run> {
        self.notice_stop();
        // Its user had let it run, and QEMU took our request to go on for one to stop.
        if self.line.take_loss() && matches!(self.state, State::Running { .. } | State::Held) {
            self.state = State::Paused(None);
        }
        let State::Paused(run) = &mut self.state else { return None };
        run.take()
    }

    /// The target has stopped by itself, and is not to be restarted.
    pub fn hold(&mut self) {
        if std::mem::replace(&mut self.state, State::Finished) != State::Finished {
            tell("the guest has stopped by itself, and is left so");
        }
    }

    /// Ends a pause of ours.
    pub fn resume(&mut self) -> Result<()> {
        self.notice_stop();
        if let State::Paused(_) = self.state {
            self.line.send("c")?;
            self.state = State::Running { since: Instant::now() };
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        let owed = self.line.give_up_requests();
        if owed != 0 || self.interrupted.is_some() {
            self.line.patience = PATIENCE / 10;
        }
        if !self.line.has_answered {
            // A busy QEMU reads this when it gets round to our connection.
            self.line.queue_interrupt();
            return self.line.send("D;1");
        }
        if self.dialect == Dialect::Qemu {
            return self.leave_qemu();
        }
        (0..owed).for_each(|_| drop(self.line.reply()));
        let _ = self.look();
        match (self.dialect, self.state) {
            (Dialect::Probe, State::Finished) => Ok(()),
            // OpenOCD and probe-rs leave a CPU as it is, and take a request while it runs.
            (Dialect::Probe, _) => {
                self.resume()?;
                self.line.patience = PATIENCE / 10;
                let _ = self.detach(0);
                // Another stub may have stopped it for that request.
                self.line.take_stop().map_or(Ok(()), |_| self.line.send("c"))
            }
            (_, State::Running { .. }) => self.interrupt().and_then(|_| self.detach(0)),
            _ => self.detach(0),
        }
    }

    /// It all goes out at once, so that a QEMU that is suspended just now finds it later.
    fn leave_qemu(&mut self) -> Result<()> {
        let _ = self.look();
        let mut owed = self.line.give_up_requests();
        self.line.queue_interrupt();
        if let Some(command) = self.last_command.take() {
            self.line.queue_monitor(&command);
            owed += 1;
        }
        if self.state != State::Finished {
            return self.detach(owed);
        }
        // Its user may have started it again.
        self.interrupted = Some(Instant::now());
        self.line.queue("qC");
        (0..=owed).try_for_each(|_| self.line.reply().map(drop))?;
        self.notice_stop();
        if self.state == State::Finished { Ok(()) } else { self.detach(0) }
    }

    /// `owed` replies come before those to this.
    fn detach(&mut self, owed: usize) -> Result<()> {
        let mut requests = Vec::from_iter(self.processes.iter().map(|it| format!("D;{it:x}")));
        requests.extend(requests.is_empty().then(|| "D".into()));
        requests.iter().for_each(|request| self.line.queue(request));
        (0..owed).try_for_each(|_| self.line.reply().map(drop))?;
        let mut is_refused = false;
        for _ in requests {
            is_refused |= self.line.reply()? != b"OK";
        }
        let needs_detaching = self.dialect != Dialect::Probe;
        ensure!(!is_refused || !needs_detaching, {
            let _ = self.line.send("c");
            "the stub refused to detach, so the guest was only told to go on"
        });
        Ok(())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        match self.leave() {
            Err(error) if error.is::<Ended>() => {}
            Err(error) if error.is::<Silent>() => {
                tell("the stub did not confirm that the guest runs on");
            }
            Err(error) => tell(format_args!("on leaving: {error:#}")),
            Ok(()) => {}
        }
    }
}
