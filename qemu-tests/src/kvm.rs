//! KVM's virtual PMU as a library: Debian's Linux source, compiled against the stand-ins of `kvm/`.
//!
//! That source is GPL, so it is only ever downloaded and built under `target/`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::text;
use crate::setup::{self, Tool, announce_and_run};
use crate::{root, target};

const PACKAGE: &str = "linux-source-6.12";

/// Unpacks its arguments from the archive in the package, and reads no further than the last.
const UNPACK: &str = r#"dpkg-deb --fsys-tarfile *.deb \
    | tar -xO --wildcards './usr/src/linux-source-*.tar.xz' \
    | tar -xJ --strip-components=1 --occurrence "$@""#;

/// What is compiled whole, and where it is put.
const FILES: [(&str, &str); 8] = [
    ("kvm/pmu.c", "pmu.c"),
    ("kvm/pmu.h", "pmu.h"),
    ("kvm/vmx/pmu_intel.c", "intel.c"),
    ("kvm/svm/pmu.c", "amd.c"),
    ("include/asm/apicdef.h", "asm/apicdef.h"),
    ("include/asm/kvm-x86-pmu-ops.h", "asm/kvm-x86-pmu-ops.h"),
    ("include/asm/msr-index.h", "asm/msr-index.h"),
    ("include/asm/perf_event.h", "asm/perf_event.h"),
];

/// What is cut out of larger files: the header that it goes to, its file, a word of its first
/// line, and the first text that is no longer part of it.
const EXCERPTS: [[&str; 4]; 6] = [
    ["pmu_types.h", "include/asm/kvm_host.h", "enum pmc_type", "struct kvm_pmu_ops"],
    ["pmu_types.h", "include/asm/kvm_host.h", "kvm_x86_pmu_event_filter {", "\nenum"],
    ["pmu_types.h", "include/uapi/asm/kvm.h", "kvm_pmu_event_filter {", "\n/*"],
    ["pmu_types.h", "include/uapi/asm/kvm.h", "define KVM_PMU_MASKED_ENTRY_EVENT", "\n\n"],
    ["pmu_types.h", "kvm/vmx/capabilities.h", "define PMU_CAP_FW_WRITES", "\n\n"],
    ["local_deliver.h", "kvm/lapic.c", "int kvm_apic_local_deliver", "\nvoid"],
];

/// The host's CPU, for each of which KVM has a PMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Intel,
    Amd,
}

fn source() -> PathBuf {
    target().join("kvm/x86")
}

/// Downloads and unpacks the source, without touching this machine's own packages.
pub fn prepare() -> Result<()> {
    setup::tools(&[Tool("cc", &["gcc"]), Tool("xz", &["xz-utils"])])?;
    let files = BTreeSet::from_iter(
        FILES.map(|(file, _)| file).into_iter().chain(EXCERPTS.map(|[_, file, ..]| file)),
    );
    if files.iter().all(|file| source().join(file).is_file()) {
        return Ok(());
    }
    which::which("apt-get").context("KVM's source is Debian's package, which takes apt-get")?;
    fs::create_dir_all(target().join("kvm"))?;
    let work = tempfile::tempdir_in(target().join("kvm"))?;
    fs::create_dir_all(work.path().join("lists/partial"))?;
    for arguments in [&["update"][..], &["download", PACKAGE]] {
        let mut apt = Command::new("apt-get");
        apt.args(["-qq", "-oAPT::Sandbox::User=root", "-oDebug::NoLocking=1"]);
        apt.arg(format!("-oDir::State::Lists={}", work.path().join("lists").display()));
        apt.arg(format!("-oDir::Cache={}", work.path().display()));
        announce_and_run(apt.args(arguments).current_dir(&work))?;
    }
    let members = files.iter().map(|file| format!("{PACKAGE}/arch/x86/{file}"));
    text(Command::new("sh").args(["-c", UNPACK, "sh"]).args(members).current_dir(&work))?;
    if source().exists() {
        fs::remove_dir_all(source())?;
    }
    Ok(fs::rename(work.path().join("arch/x86"), source())?)
}

fn read(file: &str) -> Result<String> {
    fs::read_to_string(source().join(file)).with_context(|| {
        format!("cannot read Linux's {file}; `cargo xtask test --full` fetches it")
    })
}

fn append(file: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(file.parent().context("it is in a folder")?)?;
    Ok(fs::write(file, fs::read_to_string(file).unwrap_or_default() + text)?)
}

/// Builds the shared library in the empty `folder`. `kvm/vcpu.c` has its interface.
pub fn compile(vendor: Vendor, folder: &Path) -> Result<PathBuf> {
    for (file, name) in FILES {
        let text = read(file)?;
        append(&folder.join(name), &text)?;
        // `host.h` stands in for every other header.
        for header in text.lines().filter_map(|line| line.strip_prefix("#include ")) {
            append(&folder.join(header.trim_matches(['<', '>', '"'])), "")?;
        }
    }
    for [name, file, first, after] in EXCERPTS {
        let text = read(file)?;
        let excerpt = text.find(first).and_then(|at| {
            let rest = &text[text[..at].rfind('\n')?..];
            Some(&rest[..1 + rest[1..].find(after)?])
        });
        append(&folder.join(name), excerpt.with_context(|| format!("{file} has no {first}"))?)?;
    }

    let name = format!("{vendor:?}").to_lowercase();
    let (stand_ins, library) = (root().join("qemu-tests/kvm"), folder.join("kvm.so"));
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-Werror", "-fno-strict-aliasing", "-fvisibility=hidden"]);
    cc.args(["-shared", "-fPIC", "-Wl,--no-undefined", "-I.", "-include"]);
    cc.arg(stand_ins.join("host.h")).arg(stand_ins.join("vcpu.c"));
    cc.args(["pmu.c", &format!("{name}.c"), &format!("-DHOST_PMU={name}_pmu_ops")]);
    cc.arg(format!("-DHOST_VENDOR=X86_VENDOR_{}", name.to_uppercase()));
    text(cc.arg("-o").arg(&library).current_dir(folder))?;
    Ok(library)
}
