//! Captures that gatord wrote.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{corpus, named, perfmon, records};

fn report(capture: &Path) -> Value {
    perfmon("report {} --elf {} --format json", &[capture, &corpus("gator/split")]).ok().json()
}

fn expected() -> Vec<HashMap<String, String>> {
    let text = fs::read_to_string(corpus("gator/expected.tsv")).unwrap();
    let mut lines = text.lines().map(|line| line.split('\t').map(String::from));
    let heading: Vec<_> = lines.next().unwrap().collect();
    lines.map(|cells| heading.iter().cloned().zip(cells).collect()).collect()
}

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn each_capture_gives_its_expected_counts() {
    for row in expected() {
        let capture = corpus("gator").join(&row["capture"]);
        let (report, attributes, changes) =
            (report(&capture), records(&capture, "attribute"), records(&capture, "cpu-state"));
        for (column, expected) in row.iter().filter(|(column, _)| *column != "capture") {
            let found = match &**column {
                "samples" => report["samples"].to_string(),
                "samples_with_ip" => records(&capture, "sample")
                    .iter()
                    .filter(|sample| !sample["pc"].is_null())
                    .count()
                    .to_string(),
                "samples_in_heavy" | "samples_in_light" => {
                    named(&report["functions"], &column[11..])["self"].to_string()
                }
                "online_messages" | "offline_messages" => changes
                    .iter()
                    .filter(|change| change["online"] == column.starts_with("on"))
                    .count()
                    .to_string(),
                key => attributes.iter().find(|attribute| attribute["key"] == key).unwrap()["text"]
                    .as_str()
                    .unwrap()
                    .into(),
            };
            assert_eq!(found, *expected, "{column} of {}", row["capture"]);
        }
    }
}

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn a_capture_that_is_written_and_read_again_keeps_its_samples_and_counters() {
    for row in expected() {
        let (capture, folder) =
            (corpus("gator").join(&row["capture"]), tempfile::tempdir().unwrap());
        let copy = folder.path().join("copy.apc");
        perfmon("export {} --to apc -o {}", &[&capture, &copy]).ok();
        let [before, after] = [report(&capture), report(&copy)];
        let counts = |report: &Value| -> Vec<_> {
            report["events"]
                .as_array()
                .unwrap()
                .iter()
                .map(|event| ["name", "samples", "count"].map(|key| event[key].clone()))
                .collect()
        };
        assert_eq!(counts(&before), counts(&after));
        assert_eq!((&before["values"], &before["cpus"]), (&after["values"], &after["cpus"]));
        assert_eq!(
            named(&before["functions"], "heavy")["self"],
            named(&after["functions"], "heavy")["self"]
        );
        for kind in ["sample", "value", "cpu-state", "switch"] {
            assert!(
                records(&capture, kind) == records(&copy, kind),
                "the {kind} records of {} differ",
                row["capture"]
            );
        }
    }
}

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn the_packets_alone_are_read_in_either_protocol_and_a_cut_is_damage() {
    for row in expected() {
        let (packets, folder) = (
            fs::read(corpus("gator").join(&row["capture"]).join("0000000000")).unwrap(),
            tempfile::tempdir().unwrap(),
        );
        let path = folder.path().join("packets");
        fs::write(&path, &packets).unwrap();
        assert_eq!(report(&path)["samples"].to_string(), row["samples"]);
        fs::write(&path, &packets[..packets.len() / 2]).unwrap();
        perfmon("report {}", &[&path]).ends(3, "the last packet is cut short");
    }
}
