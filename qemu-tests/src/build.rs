//! Builds the guests and the `perfmon` command, each once in a process.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::command::spelled;
use crate::root;

pub const ARM_LINUX: &str = "aarch64-unknown-linux-musl";
pub const RISCV: &str = "riscv32imac-unknown-none-elf";
/// Cargo's arguments that choose the one RISC-V guest.
pub const RISCV_GUEST: [&str; 4] = ["--example=riscv", "--features=riscv32", "--target", RISCV];

/// Cargo, without the settings that an outer cargo has put in our environment.
pub fn cargo() -> Command {
    let mut cargo = Command::new("cargo");
    let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in inherited
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.current_dir(root());
    cargo
}

/// Cargo in the guests' workspace, whose own flags must not be overridden.
pub fn guest_cargo() -> Command {
    let mut cargo = cargo();
    cargo
        .current_dir(root().join("qemu-tests/kernels"))
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo
}

/// Runs a `cargo build` and returns the program that it made.
pub fn executable(cargo: &mut Command) -> Result<PathBuf> {
    // Each program has a lock of its own, so that no test waits for a build that it does not need.
    static BUILT: Mutex<BTreeMap<String, Arc<Mutex<Option<PathBuf>>>>> =
        Mutex::new(BTreeMap::new());
    let key = format!("{} in {:?}", spelled(cargo), cargo.get_current_dir());
    let program = BUILT
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .entry(key.clone())
        .or_default()
        .clone();
    let mut built = program.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(path) = &*built {
        return Ok(path.clone());
    }
    let output = cargo
        .args(["--locked", "--message-format=json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "{key} failed; `cargo xtask test` installs what is missing");
    let messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .flatten();
    // Of a program and an example, the program is meant.
    let made = messages.filter(|message| message["executable"].is_string());
    let path = made
        .max_by_key(|message| message["target"]["kind"][0] == "bin")
        .and_then(|message| message["executable"].as_str().map(PathBuf::from));
    Ok(built.insert(path.context("cargo built no program")?).clone())
}

pub fn guest(arch: Arch, name: &str) -> Result<PathBuf> {
    guest_with(arch, name, Profile::Release)
}

/// The profiles of the guests' manifest.
#[derive(Clone, Copy, Debug)]
pub enum Profile {
    /// With LTO and one codegen unit.
    Release,
    NoLto,
    /// A release build with overflow checks.
    Checked,
    /// An unoptimised kernel, with the guide's stanza for its dependencies.
    Debug,
}

pub fn guest_with(arch: Arch, name: &str, profile: Profile) -> Result<PathBuf> {
    let profile = match profile {
        Profile::Release => "release",
        Profile::NoLto => "no-lto",
        Profile::Checked => "checked",
        Profile::Debug => "dev",
    };
    let build = ["build", "--profile", profile, "--example", name];
    executable(guest_cargo().args(build).args(guest_target(arch)))
}

/// A RISC-V guest that runs under SBI firmware.
pub fn sbi_guest(name: &str) -> Result<PathBuf> {
    let build = ["build", "--profile=sbi", "--features=sbi", "--example", name];
    executable(guest_cargo().args(build).args(guest_target(Arch::Riscv64)))
}

/// Cargo's arguments that choose the guests of `arch`.
pub fn guest_target(arch: Arch) -> [&'static str; 4] {
    ["--target", arch.rust_target(), "--features", arch.name()]
}

pub fn perfmon() -> Result<PathBuf> {
    // With an example, features are chosen as for the tests, so nothing is built a second time.
    executable(cargo().args(["build", "--workspace", "--bin=perfmon", "--example=decode"]))
}

/// The command for the Linux guest, which has no libraries.
pub fn static_arm_perfmon(release: bool) -> Result<PathBuf> {
    let mut cargo = cargo();
    cargo
        .args(["build", "--package", "perfmon-hosted", "--target", ARM_LINUX])
        .args(release.then_some("--release"));
    executable(cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER", "rust-lld"))
}

/// The command as users install it, for benchmarks.
pub fn release_perfmon() -> Result<PathBuf> {
    executable(cargo().args(["build", "--release", "--package", "perfmon-hosted"]))
}
