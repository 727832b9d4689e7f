//! Debian's arm64 Linux under QEMU: a real kernel with a working PMU, and its `perf`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::build::ARM_LINUX;
use crate::command::{DEADLINE, ending, output_within, text};
use crate::debian::{self, Origin};
use crate::setup::{self, Tool};
use crate::{elf, emulator, root, target};

const PACKAGES: [&str; 3] = ["linux-image-cloud-arm64", "busybox-static", "linux-perf"];
const LIBRARIES: [&str; 2] = ["lib/aarch64-linux-gnu", "usr/lib/aarch64-linux-gnu"];

/// `step NAME COMMAND...` marks off what each command prints.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tracefs tracefs /sys/kernel/tracing
echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent
cd /tmp
step() { echo "@@ $1"; shift; "$@" || echo "failed with $?"; }
. /script
echo "@@ end"
poweroff -f
"#;

fn unpacked() -> PathBuf {
    target().join("linux-guest/root")
}

/// Downloads and unpacks the guest's packages, without touching this machine's own.
pub fn prepare() -> Result<()> {
    setup::guests(&[Arch::Aarch64])?;
    setup::rust_targets(&[ARM_LINUX])?;
    setup::tools(&[Tool("cpio", &["cpio"]), Tool("readelf", &["binutils"])])?;
    debian::unpack(Origin::Foreign { architecture: "arm64" }, &PACKAGES, &unpacked())
}

/// Compiles one of `programs/` for the guest.
pub fn compile(name: &str, into: &Path) -> Result<PathBuf> {
    let (source, program) =
        (root().join(format!("qemu-tests/programs/{name}.rs")), into.join(name));
    let mut rustc = Command::new("rustc");
    rustc.args([
        "--edition=2024",
        "-Dwarnings",
        "-O",
        "-Cforce-frame-pointers=yes",
        "-Clinker=rust-lld",
        "--target",
        ARM_LINUX,
    ]);
    text(rustc.arg(source).arg("-o").arg(&program))?;
    Ok(program)
}

fn copy_with_libraries(file: &Path, to: &Path, image: &Path) -> Result<()> {
    fs::copy(file, to).with_context(|| {
        format!("cannot copy {}; `cargo xtask test --full` fetches it", file.display())
    })?;
    for name in
        elf::needed_libraries(file)?.iter().filter(|name| !image.join("lib").join(name).exists())
    {
        let library = LIBRARIES
            .iter()
            .map(|folder| unpacked().join(folder).join(name))
            .find(|path| path.exists());
        copy_with_libraries(
            &library.with_context(|| format!("the guest lacks {name}"))?,
            &image.join("lib").join(name),
            image,
        )?;
    }
    Ok(())
}

/// Boots with `cpus` CPUs and runs `script`, with `perf`, `spin`, `read` and `programs` on the path.
/// Returns what each step printed.
pub fn run(cpus: usize, programs: &[PathBuf], script: &str) -> Result<BTreeMap<String, String>> {
    let folder = tempfile::tempdir()?;
    let (image, initrd) = (folder.path().join("image"), folder.path().join("initrd"));
    for name in ["bin", "lib", "proc", "sys", "dev", "tmp"] {
        fs::create_dir_all(image.join(name))?;
    }
    let packaged =
        ["bin/busybox", "usr/bin/busybox", "usr/bin/perf"].map(|path| unpacked().join(path));
    for program in
        packaged.iter().filter(|path| path.exists() || path.ends_with("perf")).chain(programs)
    {
        copy_with_libraries(
            program,
            &image.join("bin").join(program.file_name().context("a program has a name")?),
            &image,
        )?;
    }
    ["spin", "read"]
        .into_iter()
        .try_for_each(|name| compile(name, &image.join("bin")).map(drop))?;
    fs::write(image.join("script"), script)?;
    fs::write(image.join("init"), INIT)?;
    text(
        Command::new("sh")
            .args(["-c", "chmod +x init && find . | cpio --quiet -o -H newc > ../initrd"])
            .current_dir(&image),
    )?;

    let mut kernels = unpacked().join("boot").read_dir()?.flatten().map(|entry| entry.path());
    let kernel = kernels
        .find(|path| path.to_string_lossy().contains("vmlinuz-"))
        .context("the guest has no kernel")?;
    let mut qemu = emulator::command(&Arch::Aarch64.emulator(), false);
    qemu.args([
        "-M",
        "virt",
        "-cpu",
        "cortex-a53",
        "-m",
        "1024",
        "-smp",
        &cpus.to_string(),
        "-icount",
        "shift=0,sleep=off",
    ]);
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio", "-kernel"])
        .arg(kernel)
        .arg("-initrd")
        .arg(initrd);
    let output = output_within(
        qemu.args(["-append", "console=ttyAMA0 loglevel=1 panic=-1 cryptomgr.notests"]),
        DEADLINE,
    )?;
    let console = String::from_utf8_lossy(&output.stdout).replace('\r', "");
    let steps = console.split("@@ ").skip(1).filter_map(|step| step.split_once('\n'));
    let steps: BTreeMap<_, _> =
        steps.map(|(name, printed)| (name.to_owned(), printed.to_owned())).collect();
    ensure!(
        steps.contains_key("end"),
        "the guest did not finish its script:\n{}",
        ending(&output.stdout)
    );
    Ok(steps)
}
