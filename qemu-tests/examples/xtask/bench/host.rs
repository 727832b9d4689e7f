//! Time, memory and size on this machine, beside perf's.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use perfmon_qemu_tests::command::{self, text};
use perfmon_qemu_tests::readers::PERF;
use perfmon_qemu_tests::report::Report;
use perfmon_qemu_tests::setup::{self, Tool, announce_and_run};
use perfmon_qemu_tests::{build, target};

use super::output::row;
use super::recording::{self, path};

const MILLION: u64 = 1_000_000;

/// Runs `line` in the benchmarks' folder, with the optimised `perfmon` and inferno on the path.
fn shell(line: &str) -> Result<String> {
    setup::tools(&[PERF, Tool("time", &["time", "time", "time", "time"])])?;
    let (perfmon, inferno) = (build::release_perfmon()?, target().join("tools/inferno/bin"));
    let search = format!(
        "{}:{}:{}",
        perfmon.parent().context("a folder")?.display(),
        inferno.display(),
        std::env::var("PATH")?
    );
    std::fs::create_dir_all(path(""))?;
    text(Command::new("sh").args(["-c", line]).current_dir(path("")).env("PATH", search))
}

/// Prints the best time of `runs`, and the peak memory.
fn measure(name: &str, runs: usize, line: &str) -> Result<()> {
    shell("true")?;
    let time = |_| {
        let began = Instant::now();
        shell(&format!("command time -f %M -o peak {line} > /dev/null"))
            .map(|_| began.elapsed().as_secs_f64())
    };
    let best = (0..runs)
        .map(time)
        .try_fold(f64::MAX, |best, seconds| seconds.map(|seconds| best.min(seconds)))?;
    row(name, 1000.0 * best, "ms");
    row(
        &format!("{name}-memory"),
        std::fs::read_to_string(path("peak"))?.trim().parse::<f64>()? / 1024.0,
        "MiB",
    );
    Ok(())
}

pub fn trace_size() -> Result<()> {
    let trace = recording::real()?;
    let samples = Report::parse(&shell("perfmon report real.perfmon --format json --top 1")?)?
        .number("samples");
    row("trace-size", trace.metadata()?.len() as f64 / samples as f64, "bytes/sample");
    text(
        Command::new("perf")
            .args(["record", "-N", "-e", "cpu-clock:u", "-F", "10000", "-g", "-o"])
            .arg(path("real.data"))
            .args(["sh", "-c", &recording::workload()?]),
    )?;
    let samples = shell("perf script -i real.data -F tid -G")?.lines().count();
    row(
        "trace-size-perf",
        path("real.data").metadata()?.len() as f64 / samples as f64,
        "bytes/sample",
    );
    Ok(())
}

pub fn decode() -> Result<()> {
    let program = build::executable(build::cargo().args([
        "build",
        "--release",
        "--package=perfmon-qemu-tests",
        "--example=decode",
    ]))?;
    command::run(&mut Command::new(program))
}

const PERF_REPORT: &str = "perf report --stdio -g none -i perf.data";

pub fn report() -> Result<()> {
    recording::perf_data()?;
    row(
        "report-distinct-stacks",
        shell("perfmon export real.perfmon --to folded -o -")?.lines().count() as f64,
        "stacks",
    );
    measure("report", 3, "perfmon report 1000000-2.perfmon")?;
    measure("report-perf", 1, PERF_REPORT)
}

pub fn report_perf_data() -> Result<()> {
    recording::perf_data()?;
    measure("report-perf-data", 3, "perfmon report perf.data")?;
    measure("report-perf-data-perf", 1, PERF_REPORT)
}

/// The workload is Debian's sed, which has no frame pointers. It runs alone, because in a pipeline
/// perf 6.1 may give up on most stacks, and then does not do the same work.
pub fn report_dwarf() -> Result<()> {
    shell(
        "seq 6000000 > numbers && perf record -N -q -o dwarf.data -e cpu-clock:u -F 10000 \
         --call-graph dwarf -m 4096 -- sed -E 's/[0-4][0-9]+/x/g' numbers > /dev/null",
    )?;
    measure("report-dwarf", 3, "perfmon report dwarf.data")?;
    measure("report-dwarf-perf", 1, "perf report --stdio --no-inline -g none -i dwarf.data")?;
    Ok(std::fs::remove_file(path("dwarf.data"))?)
}

pub fn report_scaling() -> Result<()> {
    for (name, samples, cpus) in
        [("1m", MILLION, 2), ("10m", 10 * MILLION, 2), ("256-cpus", MILLION, 256)]
    {
        measure(
            &format!("report-scaling-{name}"),
            3,
            &format!("perfmon report '{}'", recording::repeated(samples, cpus)?.display()),
        )?;
    }
    Ok(())
}

pub fn flamegraph() -> Result<()> {
    if !target().join("tools/inferno/bin/inferno-flamegraph").exists() {
        let programs = ["--bin=inferno-collapse-perf", "--bin=inferno-flamegraph"];
        announce_and_run(
            build::cargo()
                .args(["install", "inferno", "--root"])
                .arg(target().join("tools/inferno"))
                .args(programs),
        )?;
    }
    recording::perf_data()?;
    measure("flamegraph", 3, "perfmon export 1000000-2.perfmon --to svg -o -")?;
    measure(
        "flamegraph-perf-inferno",
        1,
        "sh -c 'perf script --no-inline -i perf.data | inferno-collapse-perf | inferno-flamegraph'",
    )
}

pub fn record_startup() -> Result<()> {
    measure("record-startup", 5, "perfmon record -o true.perfmon -- true")?;
    measure("record-startup-perf", 3, "perf record -N -o true.data -- true")
}

/// Each recorder attaches to the workload, so that counting its own time counts no child's.
pub fn record_cpu() -> Result<()> {
    for (name, recorder) in
        [("record-cpu", "perfmon record"), ("record-cpu-perf", "perf record -N")]
    {
        let record = format!("{recorder} -e cpu-clock -F 10000 -g -o attached -p $!");
        let line = format!(
            "({}) & perfmon stat -e task-clock --format json -- {record}",
            recording::workload()?
        );
        row(name, Report::parse(&shell(&line)?)?.count("task-clock") as f64 / 1e6, "ms");
    }
    Ok(())
}
