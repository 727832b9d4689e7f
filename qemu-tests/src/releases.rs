//! The releases whose users' programs have to keep working.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::build::guest_cargo;
use crate::command::text;
use crate::{root, target};

pub struct Release {
    pub commit: &'static str,
}

/// Add each new release. Today's code is checked against all of them.
pub const RELEASES: [Release; 1] = [Release { commit: "53b3dc9" }];

const KERNELS: &str = "qemu-tests/kernels";
const MODELS: &str = "qemu-tests/models";

/// A release's guests with their sources unchanged, which depend on today's crates.
pub struct Guests(PathBuf);

impl Release {
    /// Takes the guests, and the register models that they use, out of git.
    pub fn guests(&self) -> Result<Guests> {
        let folder = target().join("releases").join(self.commit);
        fs::create_dir_all(&folder)?;
        let archive = folder.join("guests.tar");
        let mut git = Command::new("git");
        git.current_dir(root()).args(["archive", "--output"]).arg(&archive);
        text(git.args([self.commit, KERNELS, MODELS])).context("this needs the whole history")?;
        text(Command::new("tar").current_dir(&folder).arg("-xf").arg(&archive))?;

        for package in [KERNELS, MODELS] {
            let path = folder.join(package).join("Cargo.toml");
            let manifest = fs::read_to_string(&path)?
                .replace("\"../../", &format!("\"{}/", root().display()))
                // Under today's name, cargo would take the one's compiled files for the other's.
                .replace("\"perfmon-guests\"", &format!("\"perfmon-guests-{}\"", self.commit));
            fs::write(path, manifest)?;
        }
        let guests = Guests(folder.join(KERNELS));
        // Today's crates may have other dependencies than the lock file lists.
        text(guests.cargo().args(["update", "--workspace"]))?;
        Ok(guests)
    }
}

impl Guests {
    /// Cargo in their workspace. It shares compiled dependencies with today's guests.
    pub fn cargo(&self) -> Command {
        let mut cargo = guest_cargo();
        cargo.current_dir(&self.0).env("CARGO_BUILD_BUILD_DIR", target().join("guests"));
        cargo
    }
}
