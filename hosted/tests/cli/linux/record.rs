use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{Bench, User, is_root, percent};
use crate::support::{named, perfmon, records};

#[test]
fn a_known_split_over_threads_children_and_a_library_is_reported() {
    let bench = Bench::new();
    let has_pmu = bench.run("perfmon list --format json").ok().json()["properties"]["hardware_counters"]
        == true;
    for user in [User::Current, User::Ordinary] {
        let recorded = bench.run_as(user, "perfmon record -g -- split").ends(0, "0 lost");
        assert_eq!(recorded.err.contains("the CPU clock"), !has_pmu, "{}", recorded.err);
        let report = bench.report();
        // The split is of the time in user mode. A busy machine adds the scheduler's.
        let functions = report["functions"].as_array().unwrap().iter();
        let in_user = functions.filter(|function| function["module"] != "[kernel]");
        let user_percent: f64 = in_user.map(|function| function["self"].as_f64().unwrap()).sum();
        let user_percent = 100.0 * user_percent / report["samples"].as_f64().unwrap();
        let share = |function, column| 100.0 * percent(&report, function, column) / user_percent;
        let shares = ["in_program", "in_library"].map(|function| share(function, "self"));
        println!("{user:?}: {shares:?}");
        assert!(
            (shares[0] - 70.0).abs() <= 2.0 && (shares[1] - 30.0).abs() <= 2.0,
            "{user:?}: {shares:?}"
        );
        assert!((share("library_thread", "total") - 10.0).abs() <= 2.0);
        assert_eq!(
            bench.path("trace.perfmon").metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn kernel_functions_are_named_by_the_trace_itself_or_said_to_be_left_out() {
    let (bench, line) = (Bench::new(), "perfmon record -e cpu-clock -g -- split faults 100000");
    if bench.run("cat /proc/sys/kernel/perf_event_paranoid").out.trim() == "2" {
        bench.run_as(User::Ordinary, line).ends(0, "the kernel's own share is left out");
    }
    if is_root() {
        bench.run(line).ok();
        let report = bench.report();
        assert!(
            percent(&report, "handle_mm_fault", "total") > 10.0
                && percent(&report, "main", "total") > 40.0
        );
        assert!(records(&bench.path("trace.perfmon"), "symbol").len() < 1000);
    }
}

/// Starts `line`, and returns once it has said something on standard error.
fn start(bench: &Bench, user: User, line: &str) -> Child {
    let mut child = bench
        .shell(user, &format!("exec {line}"))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

fn wait_for_trace(bench: &Bench, bytes: u64) {
    let grown =
        |_: &_| bench.path("trace.perfmon").metadata().is_ok_and(|file| file.len() >= bytes);
    (0..3000)
        .inspect(|_| std::thread::sleep(Duration::from_millis(10)))
        .find(grown)
        .expect("the trace grows");
}

#[test]
fn all_threads_of_a_running_process_are_sampled_past_the_soft_limit_on_descriptors() {
    let bench = Bench::new();
    let mut process = start(&bench, User::Ordinary, "split threads 40 20");
    let line = format!("ulimit -Sn 40; perfmon record -e cpu-clock -p {}", process.id());
    let mut recorder = bench.shell(User::Ordinary, &line).stderr(Stdio::null()).spawn().unwrap();
    wait_for_trace(&bench, 1);
    bench.run_as(User::Ordinary, &line.replace("-Sn", "-n")).ends(1, "Too many open files");
    drop(process.stdin.take());
    assert!(recorder.wait().unwrap().success() && process.wait().unwrap().success());
    let report = bench.report();
    assert!(percent(&report, "in_program", "self") > 95.0);
    assert!(
        report["tasks"].as_array().unwrap().iter().filter(|task| task["name"] == "split").count()
            >= 40
    );
}

#[test]
fn two_hundred_threads_at_10_khz_lose_nothing_or_say_how_much() {
    let bench = Bench::new();
    let closing = bench
        .run("perfmon record -e cpu-clock -F 10000 -g -- split threads 200 10")
        .ok()
        .err
        .replace(',', "");
    let [samples, lost] = ["samples", "lost"].map(|key| bench.report()[key].as_u64().unwrap());
    println!("{samples} samples, {lost} lost");
    assert!(
        closing.contains(&format!("{samples} samples {lost} lost")) && samples + lost > 19_000,
        "{closing}"
    );
}

#[test]
fn what_a_small_ring_loses_is_counted_exactly() {
    let bench = Bench::new();
    // The recorder is stopped meanwhile, so that the ring overflows for certain.
    bench
        .run(
            "perfmon record -e page-faults:u -c 1 -m 1 -- sh -c 'kill -STOP $PPID; split faults \
             5000; kill -CONT $PPID'",
        )
        .ends(0, "samples were lost");
    let report = bench.report();
    let number = |value: &serde_json::Value| value.as_u64().unwrap();
    assert!(number(&report["lost"]) > 4000);
    assert_eq!(
        number(&report["samples"]) + number(&report["lost"]),
        number(&named(&report["events"], "page-faults:u")["count"])
    );
}

#[test]
fn rings_shrink_to_the_limit_on_locked_memory() {
    Bench::new()
        .run_as(User::Ordinary, "ulimit -l 1024; perfmon record -m 65536 -- true")
        .ends(0, "saved trace.perfmon");
}

#[test]
fn an_interrupt_ends_the_trace_cleanly_and_a_kill_leaves_it_readable() {
    for (signal, status, message) in [(Signal::INT, 0, ""), (Signal::KILL, 3, "cut short")] {
        let bench = Bench::new();
        let mut recorder =
            start(&bench, User::Current, "perfmon record -e cpu-clock -- split threads 1 3000");
        drop(recorder.stdin.take());
        // The trace starts with a copy of the vDSO, and the samples follow.
        wait_for_trace(&bench, 1);
        std::thread::sleep(Duration::from_millis(500));
        wait_for_trace(&bench, bench.path("trace.perfmon").metadata().unwrap().len() + 3000);
        kill_process(Pid::from_child(&recorder), signal).unwrap();
        assert_eq!(recorder.wait().unwrap().success(), status == 0);
        let report = perfmon("report {} --format json", &[&bench.path("trace.perfmon")])
            .ends(status, message)
            .json();
        assert!(percent(&report, "in_program", "self") > 90.0);
    }
}

#[test]
fn a_full_disk_is_an_error_and_leaves_what_was_written() {
    let bench = Bench::new();
    bench
        .run("ulimit -f 24; perfmon record -e cpu-clock -- split threads 1 5000")
        .ends(1, "what was written to trace.perfmon can be read");
    let report = perfmon("report {} --format json", &[&bench.path("trace.perfmon")])
        .ends(3, "cut short")
        .json();
    assert!(report["samples"].as_u64().unwrap() > 100);
}

#[test]
fn a_rebuilt_program_is_reported_and_not_used() {
    let bench = Bench::new();
    bench.run("perfmon record -- split name x && cp split old").ok();
    bench.compile("-O2 -pthread -o split -L. -lsplit", "split.c");
    let rebuilt = bench
        .run("perfmon report trace.perfmon")
        .ends(0, "split is not the build that was profiled");
    assert!(!rebuilt.out.contains("in_program") && rebuilt.out.contains("[split+0x"));
    assert!(
        bench
            .run("rm split; perfmon report trace.perfmon --elf old")
            .ok()
            .out
            .contains("in_program")
    );
}

#[test]
#[ignore = "needs perf"]
fn what_perfs_own_ring_loses_at_the_end_is_put_down_to_a_full_buffer() {
    let bench = Bench::new();
    // No record follows the loss, so only perf's closing count tells of it.
    bench
        .run(
            "perf record -o perf.data -e page-faults:u -c 1 -m 1 -- sh -c 'kill -STOP $PPID; \
             split faults 5000; (sleep 0.3; kill -CONT $PPID) &'",
        )
        .ok();
    let report = bench.run("perfmon report perf.data").ok().out;
    assert!(report.contains("(a buffer was full)") && !report.contains("dropped"), "{report}");
}
