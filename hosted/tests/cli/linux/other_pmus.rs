//! What other machines' drivers refuse, by a stand-in for them.

use super::Bench;
use crate::support::{Ran, named};

fn with_stand_in() -> Bench {
    let bench = Bench::new();
    bench.compile("-shared -fPIC -o pmu.so -ldl", "pmu.c");
    bench
}

fn perfmon(bench: &Bench, pmu: &str, words: &str) -> Ran {
    bench.run(&format!("{pmu} LD_PRELOAD=./pmu.so perfmon {words}"))
}

#[test]
fn a_pmu_that_cannot_count_in_guests_is_listed_counted_and_sampled() {
    let bench = with_stand_in();
    let apple = |words| perfmon(&bench, "APPLE=1", words);
    let list = apple("list hardware --format json").ok().json();
    assert_eq!(list["properties"]["hardware_counters"], true);

    let counts = apple("stat --format json -- split faults 2000").ends(0, "virtual machines");
    assert!(named(&counts.json()["events"], "cycles")["count"].as_u64().unwrap() >= 2000);

    apple("record -c 10 -- split faults 2000").ok();
    assert!(named(&bench.report()["events"], "cycles")["samples"].as_u64().unwrap() >= 190);
    apple("stat -e cycles:G true").ends(1, "cannot count it");
}

#[test]
fn a_capital_p_takes_the_highest_precision_that_the_pmu_has() {
    let bench = with_stand_in();
    let assert_opened_with = |ran: Ran, precision: u32| {
        let mut opened = ran.err.lines().filter(|line| line.starts_with("precision"));
        let expected = format!("precision {precision}, exclude_guest 0");
        assert_eq!(opened.next_back(), Some(&*expected), "{}", ran.err);
    };
    for highest in 0..=3 {
        let pmu = format!("PRECISION={highest}");
        for events in ["cycles:P", "cycles:uP", "'{cycles,instructions}:P'"] {
            let recorded = perfmon(&bench, &pmu, &format!("record -e {events} true"));
            assert_opened_with(recorded.ok(), highest);
        }
        assert_opened_with(perfmon(&bench, &pmu, "stat -e cycles:P true").ok(), 0);
    }
    perfmon(&bench, "PRECISION=1", "record -e cycles:pp true").ends(1, "use fewer `p`");
}
