//! Linux's context switches split a task's time as a kernel's own calls do.

use super::Bench;
use crate::support::named;

fn check_sleep(bench: &Bench, file: &str) {
    let report = bench.run(&format!("perfmon report {file} --by task --format json")).ok().json();
    let sleep = named(&report["task_times"], "sleep");
    let [life, running, runnable, blocked] = ["life", "running", "runnable", "blocked"]
        .map(|key| (sleep[key].as_f64().unwrap() * 1e9).round() as u64);
    // On a busy machine it may be preempted after its timer has been set.
    assert!(blocked > 200_000_000 && life >= 299_000_000 && running < blocked, "{sleep:#}");
    assert_eq!(life, running + runnable + blocked);
    assert!(report["unwoken"].as_u64().unwrap() > 0);
    bench.run(&format!("perfmon report {file} --off-cpu")).ends(1, "-e sched:sched_switch");
}

#[test]
fn a_sleep_is_blocked_time() {
    let bench = Bench::new();
    bench.run("perfmon record --switch-events -e cpu-clock:u -- sh -c 'sleep 0.3; true'").ok();
    check_sleep(&bench, "trace.perfmon");
}

#[test]
#[ignore = "needs perf"]
fn a_sleep_is_blocked_time_in_perfs_own_file() {
    let bench = Bench::new();
    bench
        .run(
            "perf record -N -o perf.data --switch-events -e cpu-clock:u -- sh -c 'sleep 0.3; true'",
        )
        .ok();
    check_sleep(&bench, "perf.data");
}
