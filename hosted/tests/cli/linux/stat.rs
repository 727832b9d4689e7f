use super::{Bench, User};
use crate::support::named;

#[test]
#[ignore = "needs perf"]
fn page_faults_agree_with_perf() {
    let bench = Bench::new();
    let by_perf: f64 = bench
        .run("perf stat -x, -e page-faults split faults 3000")
        .ok()
        .err
        .split(',')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let counts =
        bench.run("perfmon stat -e page-faults --format json -- split faults 3000").ok().json();
    let ours = named(&counts["events"], "page-faults")["count"].as_f64().unwrap();
    println!("page faults: {ours} by perfmon, {by_perf} by perf");
    assert!((ours - by_perf).abs() <= 0.02 * by_perf, "{ours} against {by_perf}");
}

#[test]
fn children_are_counted_and_the_commands_status_is_passed_on() {
    let bench = Bench::new();
    for user in [User::Current, User::Ordinary] {
        let counts = bench.run_as(
            user,
            "perfmon stat -e '{faults,cs}' --format json -- sh -c 'split faults 2000; split \
             faults 3000; exit 7'",
        );
        let faults =
            named(&counts.ends(7, "").json()["events"], "faults")["count"].as_u64().unwrap();
        assert!((5000..5600).contains(&faults), "{faults}");
    }
    bench.run("perfmon stat -o counts -- sh -c 'kill -TERM $$'").ends(143, "");
    assert!(std::fs::read_to_string(bench.path("counts")).unwrap().contains("task-clock"));
}

#[test]
fn intervals_add_up_to_the_whole() {
    let lines = Bench::new()
        .run("perfmon stat -e task-clock -I 50 --format json -- split threads 1 400")
        .ok()
        .out;
    let counts: Vec<_> = lines
        .lines()
        .map(|line| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["events"][0]["count"]
                .as_f64()
                .unwrap()
        })
        .collect();
    assert!(
        counts.len() >= 4 && (400e6..600e6).contains(&counts.iter().sum::<f64>()),
        "{counts:?}"
    );
}

#[test]
fn listed_software_events_can_be_counted() {
    let bench = Bench::new();
    let list = bench.run("perfmon list software --format json").ok().json();
    let names: Vec<_> = list["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["name"].as_str().unwrap())
        .collect();
    assert!(names.contains(&"page-faults") && list["properties"]["cpus"].as_u64().unwrap() >= 1);
    let counts =
        bench.run(&format!("perfmon stat --format json -e {} true", names.join(","))).ok().json();
    assert_eq!(counts["events"].as_array().unwrap().len(), names.len());
}
