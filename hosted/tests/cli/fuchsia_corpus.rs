//! Fuchsia's own files.

use std::fs;

use crate::support::{corpus, corpus_files, named, perfmon, records, report};

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn sessions_print_as_fuchsias_own_printer_does() {
    for session in corpus_files("perfmon", "-test.cpsession") {
        let expected = session.to_string_lossy().replace("-test.cpsession", "-expected-output.txt");
        assert_eq!(
            perfmon("dump {} --format cpuperf", &[&session]).ok().out,
            fs::read_to_string(expected).unwrap()
        );
    }
}

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn synthetic_buffers_decode_as_their_text_says() {
    for path in corpus_files("perfmon", ".bin") {
        let expected = fs::read_to_string(path.with_extension("txt")).unwrap();
        let printed = perfmon("dump {} --format cpuperf", &[&path]).ok().out;
        let is_record = |line: &&str| line.starts_with(|first: char| first.is_ascii_hexdigit());
        assert!(
            printed.lines().filter(is_record).eq(expected.lines().filter(is_record)),
            "{printed}"
        );

        let rate = &records(&path, "setup")[0]["ticks_per_second"];
        assert!(expected.contains(&format!("ticks_per_second {rate},")));
        let mut listed = expected.lines().filter(|line| line.trim_start().starts_with("branch "));
        for sample in records(&path, "sample") {
            for branch in sample["branches"].as_array().into_iter().flatten() {
                let line = listed.next().unwrap();
                let (from, to) = (branch["from"].as_str().unwrap(), branch["to"].as_str().unwrap());
                let mispredicted = u8::from(branch["mispredicted"] == true);
                assert!(line.contains(&format!("from {from}, to {to},")), "{line}");
                assert!(
                    line.ends_with(&format!(
                        "cycles {}, mispredicted {mispredicted}",
                        branch["cycles"]
                    )),
                    "{line}"
                );
            }
        }
        assert_eq!(listed.next(), None);
    }
}

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn ids_settle_the_scheme_and_the_spec_gives_the_rates() {
    let session = corpus("perfmon/raw-test.cpsession");
    let old = report(&session);
    assert_eq!(named(&old["events"], "instructions_retired")["samples"], 244);
    assert_eq!(named(&old["values"], "package_temperature")["readings"], 40);

    let spec = corpus("cpspec/gen_printer_test_data-2018.cpspec");
    let with_rates = perfmon("report {} --spec {} --format json", &[&session, &spec]).ok().json();
    let remainders: u64 =
        records(&session, "count").iter().map(|count| count["count"].as_u64().unwrap()).sum();
    assert_eq!(
        named(&with_rates["events"], "instructions_retired")["count"],
        244 * 10_000 + remainders
    );

    let new = report(&corpus("perfmon/synthetic-arm64-tally.bin"));
    assert_eq!(named(&new["events"], "cycle_counter")["count"], 5_400_000_321_u64);
}

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn every_spec_parses() {
    let trace = corpus("perfmon/synthetic-x86_64-timebase-pc.bin");
    for spec in corpus_files("cpspec", ".cpspec") {
        assert!(
            perfmon("report {} --spec {}", &[&trace, &spec])
                .ok()
                .out
                .contains("instructions_retired")
        );
        perfmon("report {}", &[&spec]).ends(1, "give it with --spec");
    }
}
