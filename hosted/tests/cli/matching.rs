//! Which of the given files names which code.

use std::fs;
use std::path::{Path, PathBuf};

use perfmon_core::record::{Alias, Arch, Image, Privilege, Properties, Sample, SourceKind};
use serde_json::json;

use crate::made_up::{CYCLES, MadeUp};
use crate::made_up_elf::program;
use crate::support::{named, perfmon};

/// A program of so many `functions`, saved as `name`.
fn file(folder: &Path, name: &str, functions: usize) -> PathBuf {
    fs::rename(program(folder, Arch::Aarch64, &vec![&[][..]; functions]), folder.join(name))
        .unwrap();
    folder.join(name)
}

fn sample(trace: &mut MadeUp, privilege: Privilege, pc: u64) {
    let mut sample = Sample::default();
    (sample.event, sample.weight, sample.pc, sample.privilege) = (CYCLES, 100, Some(pc), privilege);
    trace.time += 1;
    trace.add(0, sample);
}

#[test]
fn the_kernel_need_not_come_first_and_names_its_aliases() {
    let folder = tempfile::tempdir().unwrap();
    let (kernel, user) = (file(folder.path(), "k", 3), file(folder.path(), "u", 1));
    let mut trace = MadeUp::new(&[]);
    trace.add(0, Alias::new(0x9000, 0x100, 0x200));
    sample(&mut trace, Privilege::Kernel, 0x300);
    sample(&mut trace, Privilege::User, 0x100);
    sample(&mut trace, Privilege::User, 0x9010);
    sample(&mut trace, Privilege::Kernel, 0x9010);
    let trace = trace.save(folder.path(), "trace");
    for [one, other] in [[&kernel, &user], [&user, &kernel]] {
        let ran = perfmon("report {} --format json --elf {} --elf {}", &[&trace, one, other]).ok();
        let functions = &ran.json()["functions"];
        assert_eq!(named(functions, "f3")["module"], json!(kernel));
        assert_eq!(named(functions, "f2")["self"], 2);
        assert_eq!((&named(functions, "f1")["module"], &*ran.err), (&json!(user), ""));
    }
}

#[test]
fn images_find_their_files_and_what_is_left_over_is_named() {
    let (folder, programs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for name in ["sh", "_forktest", "unused"] {
        file(programs.path(), name, 1);
    }
    fs::write(programs.path().join("sh.c"), "int main;").unwrap();
    let (kernel, first) = (file(folder.path(), "k", 3), file(folder.path(), "first", 1));
    let spare = file(folder.path(), "spare", 1);
    let mut trace = MadeUp::new(&[]);
    for (start, name) in (1..).map(|n| n << 16).zip(["/bin/sh", "forktest", "init", "cat"]) {
        trace.add(0, Image::new(Some(0), start, 0x100, None, name.as_bytes(), &[]));
        sample(&mut trace, Privilege::User, start);
    }
    trace.add(0, Image::new(Some(0), 9 << 16, 0x100, None, b"never-sampled", &[]));
    sample(&mut trace, Privilege::Kernel, 0x300);
    let init = PathBuf::from(format!("init={}", first.display()));
    let ran = perfmon(
        "report {} --format json --elf {} --elf {} --elf {} --elf {}",
        &[&trace.save(folder.path(), "trace"), &spare, programs.path(), &init, &kernel],
    );
    let report = ran.ends(0, "samples in cat;").ends(0, "spare matches nothing").json();
    assert_eq!(report["unnamed"], 1);
    assert_eq!(report["images_without_file"], json!(["cat"]));
    assert_eq!(report["unmatched_files"], json!([spare]));
}

#[test]
fn a_program_of_an_unknown_machine_is_not_taken_for_one_that_is_known() {
    const POWERPC_64: u8 = 21;
    let folder = tempfile::tempdir().unwrap();
    let program = program(folder.path(), Arch::Riscv64, &[&[]]);
    let mut trace = MadeUp::new(&[]);
    trace.add(0, Properties::new(Arch::Riscv64, SourceKind::Pmu, 0, 0, 0, 0, 0, 0));
    trace.samples(1, 0, 1, 1, &[1]);
    let trace = trace.save(folder.path(), "trace");
    let report = || perfmon("report {} --elf {}", &[&trace, &program]);
    assert!(report().ok().out.contains("f1"));
    let mut bytes = std::fs::read(&program).unwrap();
    bytes[18] = POWERPC_64;
    std::fs::write(&program, bytes).unwrap();
    report().ends(1, "is for another architecture");
}
