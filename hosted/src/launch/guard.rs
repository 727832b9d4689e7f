//! A process that tidies up after perfmon, even if that is killed outright.
//!
//! A signal at its parent's death would not do for QEMU, whose parent is the launcher: a script may
//! end long before the QEMU that it started, or outlive perfmon.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::os::supervisor::GRACE;

/// The first argument that makes perfmon a guard.
pub const GUARD: &str = "--guard";

/// What must not outlive perfmon.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Charges {
    pub processes: Vec<i32>,
    pub folder: Option<OsString>,
    pub file: Option<OsString>,
}

pub struct Guard {
    process: Child,
    known: Charges,
}

impl Guard {
    pub fn spawn() -> Result<Self> {
        let mut guard = Command::new(std::env::current_exe()?);
        guard.arg(GUARD).process_group(0);
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { process: guard.spawn()?, known: Charges::default() })
    }

    /// Replaces its charges.
    pub fn entrust(&mut self, charges: Charges) {
        if charges != self.known
            && let (Some(input), Ok(line)) =
                (&mut self.process.stdin, serde_json::to_string(&charges))
        {
            // The profile is still worth taking if somebody has killed the guard.
            let _ = input.write_all((line + "\n").as_bytes());
            self.known = charges;
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.process.wait();
    }
}

/// The guard's own work, which begins when its input ends.
pub fn guard() {
    let lines = std::io::stdin().lines().map_while(Result::ok);
    let charges: Charges =
        lines.filter_map(|line| serde_json::from_str(&line).ok()).last().unwrap_or_default();
    let mut processes: Vec<_> = charges.processes.into_iter().filter_map(Pid::from_raw).collect();
    processes.retain(|process| kill_process(*process, Signal::TERM).is_ok());
    let asked = Instant::now();
    while !processes.is_empty() && asked.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(10));
        processes.retain(|process| test_kill_process(*process).is_ok());
    }
    for process in processes {
        let _ = kill_process(process, Signal::KILL);
    }
    if let Some(file) = charges.file {
        let _ = std::fs::remove_file(file);
    }
    if let Some(folder) = charges.folder {
        let _ = std::fs::remove_dir_all(folder);
    }
}
