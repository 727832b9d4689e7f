//! `list`, `stat` and `record` on this machine. They need neither a PMU nor root.

mod annotate;
mod controller;
mod failures;
#[cfg(target_arch = "x86_64")]
mod names;
mod other_pmus;
mod record;
mod stat;
mod switches;
mod symbols;
mod unwinding;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::Ran;

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum User {
    Current,
    /// Not root.
    Ordinary,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// A folder that anyone can use, with `perfmon` and `split` in it.
pub struct Bench(tempfile::TempDir);

impl Bench {
    pub fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(this.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        // A copy that this process wrote could be busy, held open by another test's fork.
        Ran::of(Command::new("cp").arg(env!("CARGO_BIN_EXE_perfmon")).arg(this.0.path())).ok();
        this.compile("-shared -fPIC -o libsplit.so", "library.c");
        this.compile("-pthread -o split -L. -lsplit -Wl,-rpath,$ORIGIN", "split.c");
        this
    }

    pub fn compile(&self, flags: &str, name: &str) {
        let mut cc = Command::new("cc");
        cc.args([
            "-O1",
            "-g",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-fno-omit-frame-pointer",
            "-Wl,--build-id",
        ]);
        Ran::of(cc.arg(source(name)).args(flags.split(' ')).current_dir(self.0.path())).ok();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell that runs `line` in the folder.
    pub fn shell(&self, user: User, line: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(self.0.path());
        shell.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", self.0.path().display()));
        if user == User::Ordinary && is_root() {
            shell.uid(NOBODY).gid(NOBODY);
        }
        shell
    }

    pub fn run_as(&self, user: User, line: &str) -> Ran {
        Ran::of(&mut self.shell(user, line))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.run_as(User::Current, line)
    }

    #[track_caller]
    pub fn report(&self) -> serde_json::Value {
        crate::support::report(&self.path("trace.perfmon"))
    }
}

/// A function's `self` or `total` samples, as a percentage of all.
pub fn percent(report: &serde_json::Value, function: &str, column: &str) -> f64 {
    100.0 * crate::support::named(&report["functions"], function)[column].as_f64().unwrap()
        / report["samples"].as_f64().unwrap()
}
