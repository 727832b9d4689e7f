//! Compiles the QEMU plugin, which the command carries inside it.
//!
//! Cargo cannot yet make one package's shared library an input of another, so this calls rustc.

use std::env::var_os;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=plugin");
    println!("cargo::rerun-if-changed=src/channel");
    let from_cargo = |name| var_os(name).expect("cargo sets it");
    let output = Path::new(&from_cargo("OUT_DIR")).join("plugin.so");
    // It runs in the QEMU of the machine that builds it. A command for another machine only pauses.
    if from_cargo("TARGET") != from_cargo("HOST") {
        return std::fs::write(output, []).expect("cargo's folder can be written");
    }
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args(["plugin/lib.rs", "--crate-name=perfmon", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(var_os("RUSTC_LINKER").map(|it| OsString::from_iter(["-Clinker=".into(), it])));
    let status = rustc.arg("-o").arg(output).status().expect("rustc can be run");
    assert!(status.success(), "the QEMU plugin did not compile");
}
