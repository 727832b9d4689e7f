//! Checks that the published crates still have all that each release had.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use perfmon_qemu_tests::build::cargo;
use perfmon_qemu_tests::qemu::Arch;
use perfmon_qemu_tests::releases::RELEASES;
use perfmon_qemu_tests::setup::{self, announce_and_run};
use perfmon_qemu_tests::{root, target};

/// It reads rustdoc's JSON, which changes, so a newer Rust may need a newer one.
const TOOL: &str = "cargo-semver-checks@0.51.0";

/// Optimised, the tool would take far longer to build than it then saves.
const QUICK_BUILD: [&str; 3] = [
    "--config=profile.release.opt-level=0",
    "--config=profile.release.lto='off'",
    "--config=profile.release.codegen-units=16",
];

/// A driver shows all of its items only on its own architecture.
const PUBLISHED: [(&str, Option<Arch>); 4] = [
    ("perfmon-core", None),
    ("perfmon-hosted", None),
    ("perfmon-pmu-arm", Some(Arch::Aarch64)),
    ("perfmon-pmu-x86", Some(Arch::X86_64)),
];

pub fn check() -> Result<()> {
    setup::rust_targets(&Arch::ALL.map(Arch::rust_target))?;
    let tool = install()?;
    for release in RELEASES {
        for (package, arch) in PUBLISHED {
            let mut check = Command::new(&tool);
            check.current_dir(root()).args(["semver-checks", "--package", package]);
            // Whatever the version numbers say, no break is allowed.
            check.args(["--baseline-rev", release.commit, "--release-type=minor"]);
            check.arg("--default-features");
            check.args(arch.map(|arch| format!("--target={}", arch.rust_target())));
            // The tool silences all warnings, but on bare metal cargo learns from one of them
            // which kinds of library the target lacks.
            check.env("RUSTFLAGS", "--cap-lints=warn");
            // Otherwise each of its builds compiles the same dependencies again.
            check.env("CARGO_BUILD_BUILD_DIR", target().join("semver-checks/build"));
            announce_and_run(&mut check)?;
        }
    }
    Ok(())
}

/// Cargo does nothing if that version is already there.
fn install() -> Result<PathBuf> {
    let tools = target().join("tools");
    announce_and_run(
        cargo().args(["install", "--locked", TOOL]).args(QUICK_BUILD).arg("--root").arg(&tools),
    )?;
    Ok(tools.join("bin/cargo-semver-checks"))
}
