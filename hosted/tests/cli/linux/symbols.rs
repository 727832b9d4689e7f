//! Names, lines and inlined frames of real programs.

use std::collections::BTreeSet;

use super::{Bench, source};
use crate::support::Ran;

/// Compares what we and `llvm-symbolizer` say of every sampled address in `program`.
fn agree_with_llvm(bench: &Bench) {
    bench.run("perfmon record -e cpu-clock:u -F 10000 -- ./program").ok();
    let json =
        bench.run("perfmon report trace.perfmon --by address --inline --format json").ok().json();
    let rows = json["addresses"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["module"].as_str().unwrap().ends_with("/program"));
    // Stubs of the linker's have no source.
    let rows: Vec<_> =
        rows.filter(|row| !row["name"].as_str().unwrap().contains("[program+")).collect();
    let addresses: Vec<_> = rows.iter().map(|row| row["address"].as_str().unwrap()).collect();
    let listing = bench
        .run(&format!(
            "llvm-symbolizer --output-style=JSON --no-demangle --inlines --obj program {}",
            addresses.join(" ")
        ))
        .ok()
        .json();

    let mut depths = BTreeSet::new();
    for (row, theirs) in rows.iter().zip(listing.as_array().unwrap()) {
        let text = |frame: &serde_json::Value, key: &str| {
            frame[key].as_str().unwrap_or_default().to_owned()
        };
        let tidy =
            |path: String| std::path::Path::new(&path).components().collect::<std::path::PathBuf>();
        let ours = row["frames"].as_array().unwrap().iter().map(|frame| {
            (
                text(frame, "function"),
                tidy(text(frame, "file")),
                frame["line"].as_u64().unwrap_or(0),
            )
        });
        let theirs = theirs["Symbol"].as_array().unwrap().iter().map(|frame| {
            let name =
                addr2line::demangle_auto(text(frame, "FunctionName").into(), None).into_owned();
            (name, tidy(text(frame, "FileName")), frame["Line"].as_u64().unwrap())
        });
        // Code of no line has no file to agree on.
        let known = |(name, file, line): (String, std::path::PathBuf, u64)| {
            (name, (line != 0).then_some((file, line)))
        };
        let (ours, theirs): (Vec<_>, Vec<_>) =
            (ours.map(known).collect(), theirs.map(known).collect());
        assert_eq!(ours, theirs, "at {}", row["address"]);
        depths.insert(ours.len());
    }
    println!("{} addresses agree, up to {:?} frames deep", rows.len(), depths.last());
    assert!(rows.len() > 30 && depths.last() > Some(&3));
}

#[test]
#[ignore = "needs llvm-symbolizer and lld"]
fn a_rust_pie_linked_by_lld_agrees_with_llvm_symbolizer() {
    let (bench, mut rustc) = (Bench::new(), std::process::Command::new("rustc"));
    rustc.args([
        "--edition=2024",
        "-Dwarnings",
        "-O",
        "-g",
        "-Crelocation-model=pie",
        "-Clink-arg=-fuse-ld=lld",
    ]);
    Ran::of(rustc.arg(source("inlined.rs")).arg("-o").arg(bench.path("program"))).ok();
    agree_with_llvm(&bench);
}

#[test]
#[ignore = "needs llvm-symbolizer and a C++ compiler"]
fn a_cpp_program_agrees_with_llvm_symbolizer() {
    let bench = Bench::new();
    bench.compile("-O2 -o program -lstdc++", "inlined.cpp");
    agree_with_llvm(&bench);
    assert!(bench.run("perfmon report").ok().out.contains(" work::run\n"));
}

#[test]
fn a_stripped_program_is_named_from_its_debug_file_by_link_or_by_build_id() {
    let bench = Bench::new();
    bench
        .run(
            "objcopy --only-keep-debug split split.debug && objcopy --strip-all \
             --add-gnu-debuglink=split.debug split",
        )
        .ok();
    bench.run("perfmon record -- split name x").ok();
    let has_lines = |flags: &str| {
        bench
            .run(&format!("perfmon report trace.perfmon --by line {flags}"))
            .ok()
            .out
            .contains("burn.h:")
    };
    assert!(has_lines(""));
    let id = bench.run("readelf -n split | sed -n 's/.*Build ID: //p'").ok().out;
    bench
        .run(&format!(
            "mkdir -p debug/.build-id/{0} && mv split.debug debug/.build-id/{0}/{1}.debug",
            &id[..2],
            id[2..].trim()
        ))
        .ok();
    assert!(!has_lines("") && has_lines("--debug-dir debug"));
}

#[test]
#[ignore = "needs perf"]
fn perfs_own_files_are_read_in_both_modes_with_groups_and_stacks() {
    let bench = Bench::new();
    for line in ["-o perf.data split", "-o - split > perf.data"] {
        bench.run(&format!("perf record -N -g -e '{{cpu-clock:u,page-faults:u}}' {line}")).ok();
        let report = crate::support::report(&bench.path("perf.data"));
        assert_eq!(
            report["samples"],
            bench.run("perf script -F tid -G -i perf.data").ok().out.lines().count()
        );
        assert!(
            (super::percent(&report, "in_library", "self") - 30.0).abs() < 3.0
                && super::percent(&report, "library_thread", "total") > 8.0
        );
    }
}
