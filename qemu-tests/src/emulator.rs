//! Which QEMU runs a guest.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::text;
use crate::qemu10;

/// Names a folder of `qemu-system-*` programs that stand in for the machine's own.
const VARIABLE: &str = "PERFMON_QEMU";

/// The program `name`, with no machine chosen yet.
pub fn command(name: &str, on_qemu_10: bool) -> Command {
    match on_qemu_10 {
        true => qemu10::emulator(name),
        false => Command::new(PathBuf::from_iter(std::env::var_os(VARIABLE)).join(name)),
    }
}

/// The first number of that program's version.
pub fn release(name: &str, on_qemu_10: bool) -> Result<u32> {
    let version = text(command(name, on_qemu_10).arg("--version"))?;
    let number = version.split_once("version ").and_then(|(_, rest)| rest.split('.').next());
    Ok(number.with_context(|| format!("{name} gives no version: {version}"))?.parse()?)
}
