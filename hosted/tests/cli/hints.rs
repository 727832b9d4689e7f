//! What a report says when a trace lacks something.

use std::path::Path;

use perfmon_core::record::{Sample, TaskName};

use crate::made_up::{CYCLES, MadeUp, compiler};
use crate::support::{named, perfmon, report};

fn note(trace: &Path) -> Option<String> {
    let text = perfmon("report {}", &[trace]).ok().out;
    text.lines().find_map(|line| Some(line.strip_prefix("Note")?.trim().into()))
}

#[test]
fn the_note_names_what_a_first_trace_lacks() {
    let folder = tempfile::tempdir().unwrap();
    let with = |samples, stack: &[u64]| {
        let mut trace = MadeUp::new(&[b"main", b"work"]);
        trace.samples(samples, 0, 1, 1, stack);
        note(&trace.save(folder.path(), "trace"))
    };
    assert!(with(0, &[2, 1]).unwrap().contains("self_test"));
    assert!(with(100, &[2]).unwrap().contains("stacks were asked for"));
    assert!(with(99, &[2, 1]).unwrap().contains("so few samples"));
    assert_eq!(with(100, &[2, 1]), None);
}

#[test]
fn a_view_says_what_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    let mut flat = MadeUp::new(&[b"main"]);
    flat.samples(10, 0, 1, 1, &[1]);
    let flat = flat.save(folder.path(), "flat");
    perfmon("report {} --tree", &[&flat]).ends(0, "no call stacks");
    perfmon("report {} --by line", &[&flat]).ends(0, "debug information");
    assert_eq!(perfmon("report {} --tree", &[&compiler(folder.path(), 1)]).ok().err, "");
}

#[test]
fn samples_from_before_the_first_switch_have_a_row() {
    let folder = tempfile::tempdir().unwrap();
    let mut trace = MadeUp::new(&[b"main"]);
    let mut early = Sample::default();
    (early.event, early.weight, early.pc) = (CYCLES, 100, Some(0x100));
    trace.add(0, early);
    trace.add(0, TaskName::new(7, b""));
    trace.samples(3, 0, 7, 1, &[1]);
    let tasks = &report(&trace.save(folder.path(), "trace"))["tasks"];
    assert_eq!(named(tasks, "[no task]")["samples"], 1);
    assert_eq!(named(tasks, "task 7")["samples"], 3);
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_file_of_another_architecture_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    perfmon(
        "report {} --elf {}",
        &[&compiler(folder.path(), 1), &std::env::current_exe().unwrap()],
    )
    .ends(1, "another architecture");
}
