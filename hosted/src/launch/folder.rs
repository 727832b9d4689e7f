//! The private folder, and the stand-ins in it.
//!
//! A stand-in is a script of one line that names perfmon, the folder and the real QEMU. A link to
//! perfmon would have to find the last two from its name and `PATH`, which launchers resolve and clear.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};
use tempfile::TempDir;

use crate::os::qemu::is_qemu;

/// Holds a program that stands in for whichever QEMU is its first argument.
pub const VARIABLE: &str = "PERFMON_STAND_IN";
/// The first argument that makes perfmon a stand-in.
pub const STAND_IN: &str = "--stand-in";

pub struct Folder(TempDir);

fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

impl Folder {
    /// Whoever can reach a socket in it can do anything to the guest, and through QEMU to the host.
    pub fn new() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        let made = builder.prefix("perfmon-").permissions(Permissions::from_mode(0o700)).tempdir();
        Ok(Self(made?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The command `words`, with a stand-in for each QEMU that it names by a path or has on `PATH`.
    pub fn command(&self, words: &[OsString]) -> Result<Command> {
        let general = self.write_stand_in("stand-in".as_ref(), None)?;
        ensure!(is_program(&general), "programs cannot run there (is it mounted noexec?)");

        let path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        let folders: Vec<_> = std::env::split_paths(&path).collect();
        // The first of a name is written last, and so stays.
        for folder in folders.iter().rev() {
            let files = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
            for file in files.map(|file| file.path()) {
                self.stand_in_for(&file, "bin")?;
            }
        }
        let mut replaced = Vec::new();
        for (index, word) in words.iter().enumerate() {
            let stand_in = match word.as_bytes().contains(&b'/') {
                true => self.stand_in_for(word.as_ref(), &format!("word-{index}"))?,
                false => None,
            };
            replaced.push(stand_in.map_or_else(|| word.clone(), Into::into));
        }
        let path = std::env::join_paths([self.path().join("bin")].into_iter().chain(folders))?;
        let (program, arguments) = replaced.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments).env("PATH", path).env(VARIABLE, general);
        Ok(command)
    }

    /// Makes one of the same name in `subfolder`, if `file` is a QEMU.
    fn stand_in_for(&self, file: &Path, subfolder: &str) -> Result<Option<PathBuf>> {
        let Some(name) = file.file_name().filter(|_| is_qemu(file) && is_program(file)) else {
            return Ok(None);
        };
        fs::create_dir_all(self.path().join(subfolder))?;
        let qemu = std::path::absolute(file)?;
        self.write_stand_in(&Path::new(subfolder).join(name), Some(&qemu)).map(Some)
    }

    fn write_stand_in(&self, name: &Path, qemu: Option<&Path>) -> Result<PathBuf> {
        let perfmon = std::env::current_exe()?;
        let mut script = b"#!/bin/sh\nexec".to_vec();
        for word in [&perfmon, Path::new(STAND_IN), self.path()].into_iter().chain(qemu) {
            script.extend(quoted(word.as_os_str()));
        }
        script.extend(b" \"$@\"\n");
        let path = self.path().join(name);
        fs::write(&path, script)?;
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        Ok(path)
    }
}

/// A space, and `word` as the shell takes it literally.
fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|byte| *byte == b'\'').collect();
    [b" '", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}
