//! A trace keeps the names of its code, and they outlive the file.

use perfmon_core::record::*;
use serde_json::{Value, json};

use crate::made_up::{CYCLES, MadeUp};
use crate::support::{Inputs, columns};

const SOURCE: &str = "
static inline __attribute__((always_inline)) void step(volatile int *at) {
    *at += 3;
}
#ifdef EXTRA
void extra(volatile int *at) { *at = 1, *at = 2; }
#endif
static __attribute__((noinline)) void heavy(volatile int *at) {
    step(at);
    *at ^= 5;
}
void unsampled_secret(void) {}
void _start(volatile int *at) { for (;;) heavy(at); }
";
const BUILD: &str = "cc -O1 -g -nostdlib -static -fno-pie -no-pie k.c -o k";
const BIAS: u64 = 0x7000_0000;

/// A folder with a kernel, and `trace.perfmon` with a sample on every byte of its `heavy`.
fn captured(build_id: &str) -> Inputs {
    let folder = Inputs(tempfile::tempdir().unwrap());
    std::fs::write(folder.0.path().join("k.c"), SOURCE).unwrap();
    let symbols = folder.run(&format!("{BUILD} -Wl,--build-id={build_id} && nm -S k")).ok().out;
    let [heavy, start] = [" heavy", " _start"].map(|name| {
        let words: Vec<_> =
            symbols.lines().find(|it| it.ends_with(name)).unwrap().split(' ').collect();
        let [start, len] = [0, 1].map(|index| u64::from_str_radix(words[index], 16).unwrap());
        BIAS + start..BIAS + start + len
    });
    let mut trace = MadeUp::empty();
    trace.add(0, Properties::new(Arch::Unknown, SourceKind::Pmu, 1, 1, 64, 6, 32, 0));
    let (mut sample, frames) = (Sample::default(), [Address::new(start.end)]);
    (sample.event, sample.weight, sample.privilege) = (CYCLES, 1, Privilege::Kernel);
    (sample.stack.frames, sample.stack.kernel_frames, sample.stack.is_unwound) = (&frames, 1, true);
    for pc in heavy {
        sample.pc = Some(pc);
        trace.add(0, sample);
    }
    trace.add(0, Kernel::new(BIAS, &[]));
    trace.save(folder.0.path(), "console");
    folder.run("perfmon capture --elf k -- cat console").ok();
    folder
}

fn views(folder: &Inputs, trace: &str) -> Value {
    let view = |flags, key: &str| {
        folder.run(&format!("perfmon report {trace} --format json {flags}")).json()[key].clone()
    };
    let folded = folder.run(&format!("perfmon export {trace} --to folded --inline -o -")).out;
    json!([view("", "functions"), view("--by address", "addresses"), folded])
}

#[test]
fn every_view_is_the_same_after_a_rebuild_and_with_the_file_gone() {
    for build_id in ["none", "sha1"] {
        let folder = captured(build_id);
        let before = views(&folder, "trace.perfmon");
        assert!(before[2].as_str().unwrap().contains("_start;heavy;step "), "{before:#}");
        assert!(before[1].to_string().contains("k.c:3 in step"), "{before:#}");
        assert_eq!(folder.run("perfmon report").ok().err, "");
        folder.run("perfmon annotate heavy").ok();
        folder.run("grep -c unsampled_secret trace.perfmon").ends(1, "");

        folder.run("strip k").ok();
        assert_eq!(views(&folder, "trace.perfmon"), before);
        folder.run(&format!("{BUILD} -DEXTRA -Wl,--build-id={build_id}")).ok();
        assert_eq!(views(&folder, "trace.perfmon"), before);
        folder.run("perfmon report").ends(0, "k has changed since it was profiled");
        folder.run("perfmon annotate heavy").ends(1, "give the build that was profiled");
        folder.run("mv k new && perfmon report").ends(0, "its names come from the trace");
        assert_eq!(views(&folder, "trace.perfmon --elf new"), before);
        assert_eq!(views(&folder, "trace.perfmon"), before);
    }
}

#[test]
fn a_capture_that_is_cut_short_has_its_names() {
    let folder = captured("none");
    let capture = "perfmon capture --elf k -o cut -- head -c -1 console > /dev/null";
    folder.run(capture).ends(3, "cut short");
    folder.run("rm k").ok();
    assert_eq!(views(&folder, "cut"), views(&folder, "trace.perfmon"));
}

#[test]
fn an_image_of_an_emulators_trace_falls_back_on_its_kept_names() {
    let folder = Inputs::new();
    let (path, mut trace) = (folder.0.path().join("kernel.elf"), MadeUp::empty());
    let (path, identity) = (path.to_str().unwrap().as_bytes(), b"crc32:0badc0de");
    trace.add(0, Properties::new(Arch::Aarch64, SourceKind::Emulator, 0, 0, 0, 0, 0, 0));
    trace.add(0, Image::new(Some(0), 0x9000, 0x200, None, path, identity));
    trace.add(0, Image::new(Some(0), 0xa000, 0x100, Some(0x1100), path, identity));
    trace.add(0, KeptSegment::new(identity, 0x100, 0x200, Some(0x1000)));
    trace.add(0, KeptSymbol::new(identity, 0x200, 0x10, 0x200, b"old", b""));
    for pc in [0x9100, 0xa00f, 0xa010] {
        let mut sample = Sample::default();
        (sample.event, sample.weight) = (CYCLES, 1);
        (sample.pc, sample.privilege) = (Some(pc), Privilege::User);
        trace.add(0, sample);
    }
    trace.save(folder.0.path(), "trace.perfmon");
    for first in ["true", "rm kernel.elf"] {
        let report = folder.run(&format!("{first} && perfmon report --format json"));
        let functions = &report.ends(0, "its names come from the trace").json()["functions"];
        let expected = json!([["old", 2], ["[kernel.elf+0x1110]", 1]]);
        assert_eq!(columns(functions, &["name", "self"]), expected);
    }
}
