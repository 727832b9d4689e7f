//! Debian's Linux under QEMU: a real kernel, which on AArch64 has a working PMU and its `perf`.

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

pub const ARCHES: [Arch; 2] = [Arch::Aarch64, Arch::X86_64];

const ARM_PACKAGES: [&str; 3] = ["linux-image-cloud-arm64", "busybox-static", "linux-perf"];
const X86_PACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "busybox-static"];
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

/// Each round forks and runs eight programs, and passes some kilobytes between them.
const PIPELINES: &str = r#"
echo "@@ pipelines"
for round in $(seq $rounds); do
    seq 2000 | sort -r | gzip | gunzip | md5sum
    ls -l /bin | grep sh | wc -l
done
"#;

fn unpacked(arch: Arch) -> PathBuf {
    target().join("linux-guest").join(if arch == Arch::Aarch64 { "root" } else { arch.name() })
}

/// Downloads and unpacks the guest's packages, without touching this machine's own.
pub fn prepare() -> Result<()> {
    setup::guests(&ARCHES)?;
    setup::rust_targets(&[ARM_LINUX])?;
    setup::tools(&[Tool("cpio", &["cpio"]), Tool("readelf", &["binutils"])])?;
    let [arm, x86] = ARCHES.map(unpacked);
    debian::unpack(Origin::Foreign { architecture: "arm64" }, &ARM_PACKAGES, &arm)?;
    debian::unpack(Origin::Foreign { architecture: "amd64" }, &X86_PACKAGES, &x86)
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
            .map(|folder| unpacked(Arch::Aarch64).join(folder).join(name))
            .find(|path| path.exists());
        copy_with_libraries(
            &library.with_context(|| format!("the guest lacks {name}"))?,
            &image.join("lib").join(name),
            image,
        )?;
    }
    Ok(())
}

/// Packs an image in `folder` that runs `script`, with busybox and `programs` on the path, and
/// returns the QEMU that boots it.
fn qemu(arch: Arch, folder: &Path, programs: &[PathBuf], script: &str) -> Result<Command> {
    let image = folder.join("image");
    for name in ["bin", "lib", "proc", "sys", "dev", "tmp"] {
        fs::create_dir_all(image.join(name))?;
    }
    let busybox = ["bin/busybox", "usr/bin/busybox"].map(|path| unpacked(arch).join(path));
    for program in busybox.iter().filter(|path| path.exists()).chain(programs) {
        let name = program.file_name().context("a program has a name")?;
        copy_with_libraries(program, &image.join("bin").join(name), &image)?;
    }
    fs::write(image.join("script"), script)?;
    fs::write(image.join("init"), INIT)?;
    text(
        Command::new("sh")
            .args(["-c", "chmod +x init && find . | cpio --quiet -o -H newc > ../initrd"])
            .current_dir(&image),
    )?;

    let kernels = unpacked(arch).join("boot").read_dir();
    let kernel = (kernels.into_iter().flatten().flatten().map(|entry| entry.path()))
        .find(|path| path.to_string_lossy().contains("vmlinuz-"))
        .context("the guest has no kernel; `cargo xtask test --full` fetches it")?;
    let (machine, console) = match arch {
        Arch::Aarch64 => ("-M virt -cpu cortex-a53", "ttyAMA0"),
        _ => ("-M q35,sata=off", "ttyS0"),
    };
    let mut qemu = emulator::command(&arch.emulator(), false);
    qemu.args(machine.split(' ')).args(["-m", "1024", "-nodefaults", "-display", "none"]);
    qemu.args(["-no-reboot", "-serial", "stdio", "-kernel"]).arg(kernel);
    qemu.arg("-initrd").arg(folder.join("initrd"));
    qemu.arg("-append").arg(format!("console={console} loglevel=1 panic=-1 cryptomgr.notests"));
    Ok(qemu)
}

/// The QEMU that boots to some `rounds` of pipelines, from an image that is left in `folder`.
pub fn pipelines(arch: Arch, rounds: usize, folder: &Path) -> Result<Command> {
    qemu(arch, folder, &[], &format!("rounds={rounds}{PIPELINES}"))
}

/// Boots on AArch64 with `cpus` CPUs and runs `script`, with `perf`, `spin`, `read` and `programs`
/// on the path. Returns what each step printed.
pub fn run(cpus: usize, programs: &[PathBuf], script: &str) -> Result<BTreeMap<String, String>> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let perf = unpacked(Arch::Aarch64).join("usr/bin/perf");
    let programs = [programs, &[perf, compile("spin", folder)?, compile("read", folder)?]].concat();
    let mut qemu = qemu(Arch::Aarch64, folder, &programs, script)?;
    qemu.args(["-smp", &cpus.to_string(), "-icount", "shift=0,sleep=off"]);
    steps(&output_within(&mut qemu, DEADLINE)?.stdout)
}

/// What each step printed on `console`. It fails if the script did not come to its end.
pub fn steps(console: &[u8]) -> Result<BTreeMap<String, String>> {
    let text = String::from_utf8_lossy(console).replace('\r', "");
    let steps = text.split("@@ ").skip(1).filter_map(|step| step.split_once('\n'));
    let steps: BTreeMap<_, _> =
        steps.map(|(name, printed)| (name.to_owned(), printed.to_owned())).collect();
    ensure!(steps.contains_key("end"), "the guest did not finish its script:\n{}", ending(console));
    Ok(steps)
}
