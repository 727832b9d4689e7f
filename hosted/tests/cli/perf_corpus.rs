//! Recordings that perf made on real hardware.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Ran, corpus, perfmon, report};

/// Each file that `SOURCES.md` lists, with its section.
fn recordings() -> Vec<(PathBuf, String)> {
    ["perf-data", "perf-data-more"].into_iter().flat_map(recordings_in).collect()
}

fn recordings_in(folder: &str) -> Vec<(PathBuf, String)> {
    let sources = fs::read_to_string(corpus(folder).join("SOURCES.md")).unwrap();
    let sections = sources.split("\n## ").filter_map(|section| section.split_once('\n'));
    let listed: Vec<_> = sections
        .map(|(name, text)| (corpus(folder).join(name.trim()), text.replace(',', "")))
        .filter(|(path, _)| path.is_file())
        .collect();
    assert!(!listed.is_empty());
    listed
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.split_once(label)?
        .1
        .split(|character: char| !character.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// How often `perf script` shows each branch, and how often as mispredicted.
fn edges_by_perf(path: &PathBuf) -> HashMap<(String, String), (u64, u64)> {
    let output = Command::new("perf")
        .args(["script", "--force", "-F", "brstack", "-i"])
        .arg(path)
        .output()
        .unwrap();
    let mut edges = HashMap::<_, (u64, u64)>::new();
    for entry in String::from_utf8(output.stdout).unwrap().split_whitespace() {
        let [from, to, flag, ..] = entry.split('/').collect::<Vec<_>>()[..] else { continue };
        let (count, mispredicted) = edges.entry((from.into(), to.into())).or_default();
        (*count, *mispredicted) = (*count + 1, *mispredicted + u64::from(flag.starts_with('M')));
    }
    edges
}

#[test]
#[ignore = "needs PERFMON_CORPUS and perf"]
fn each_recording_gives_its_listed_samples_and_loss_and_perfs_branches() {
    for (path, listed) in recordings() {
        let report = perfmon("report {} --branches --format json", &[&path]).ok().json();
        assert_eq!(report["samples"], number_after(&listed, "Samples: **").unwrap(), "{path:?}");
        assert_eq!(
            report["lost"],
            number_after(&listed, "Total Lost Samples: ").unwrap_or(0),
            "{path:?}"
        );

        let mut expected = edges_by_perf(&path);
        let entries: u64 = expected.values().map(|(count, _)| count).sum();
        assert_eq!(report["branches"], entries, "{path:?}");
        assert!(entries == 0 || listed.contains(&format!("{entries} ")), "{path:?}");
        expected.remove(&("0x0".into(), "0x0".into()));
        let mut ours = HashMap::<_, (u64, u64)>::new();
        for edge in report["edges"].as_array().unwrap() {
            let (count, mispredicted) = ours
                .entry((edge["from"].as_str().unwrap().into(), edge["to"].as_str().unwrap().into()))
                .or_default();
            (*count, *mispredicted) = (
                *count + edge["count"].as_u64().unwrap(),
                *mispredicted + edge["mispredicted"].as_u64().unwrap(),
            );
        }
        assert!(ours == expected, "the edges of {path:?} differ");
    }
}

#[test]
#[ignore = "needs PERFMON_CORPUS and perf"]
fn a_recording_that_is_exported_keeps_its_samples_and_branches_for_perf_and_for_us() {
    for (path, _) in recordings() {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("perf.data");
        perfmon("export {} --to perf -o {}", &[&path, &copy]).ok();
        let [before, after] = [report(&path), report(&copy)];
        assert_eq!(
            ["samples", "lost", "branches", "functions"].map(|key| before[key] == after[key]),
            [true; 4],
            "{path:?}"
        );
        assert!(edges_by_perf(&path) == edges_by_perf(&copy), "{path:?}");
        let lines =
            Ran::of(Command::new("perf").args(["script", "-F", "tid", "-G", "-i"]).arg(&copy))
                .ok()
                .out;
        assert_eq!(before["samples"], lines.lines().count());
    }
}

#[test]
#[ignore = "needs PERFMON_CORPUS"]
fn a_recording_that_is_cut_short_gives_what_is_left() {
    for (path, _) in recordings() {
        let (bytes, cut) = (fs::read(&path).unwrap(), tempfile::NamedTempFile::new().unwrap());
        fs::write(&cut, &bytes[..bytes.len() / 8 * 6 + 3]).unwrap();
        let part = perfmon("report {} --format json", &[cut.path()]).ends(3, "cut short").json();
        assert!(part["samples"].as_u64() <= report(&path)["samples"].as_u64());
    }
}
