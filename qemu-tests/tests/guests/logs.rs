//! A guest's console log, as people's tools save it and as bad lines damage it.

use std::collections::HashSet;
use std::fs;

use anyhow::Result;
use fastrand::Rng;
use perfmon_core::stream::LINE_PREFIX;
use perfmon_qemu_tests::command::{DEADLINE, output_within};
use perfmon_qemu_tests::qemu::{Arch, Boot, Machine};
use perfmon_qemu_tests::report::{Report, perfmon};
use serde_json::json;

fn demo(options: &str) -> Result<Boot> {
    Machine::new(Arch::Aarch64, "demo", options)?.run()
}

/// The exit status and output of `command` on a log with these bytes.
fn read(boot: &Boot, command: &[&str], log: &[u8]) -> Result<(i32, String)> {
    let path = boot.folder().join("saved.log");
    fs::write(&path, log)?;
    let output = output_within(perfmon()?.args(command).arg(path), DEADLINE)?;
    Ok((output.status.code().unwrap_or(-1), String::from_utf8(output.stdout)?))
}

const JSON: &[&str] = &["report", "--format", "json"];

#[test]
fn every_saved_form_gives_the_same_report() -> Result<()> {
    let boot = demo("")?;
    let log = &boot.console;
    let each_line =
        |change: &dyn Fn(&str) -> String| log.lines().map(change).collect::<String>().into_bytes();
    let folded = |line: &str| -> String {
        line.as_bytes()
            .chunks(80)
            .map(|part| format!("{}\r\n", String::from_utf8_lossy(part)))
            .collect()
    };
    let forms = [
        ("minicom", each_line(&|line| format!("[2026-01-02 03:04:05.678] {line}\r\n"))),
        (
            "picocom",
            [
                b"picocom v3.1\n\nport is : /dev/ttyUSB0\nTerminal ready\n\x00\xff".to_vec(),
                each_line(&|line| format!("{line}\r\r\n")),
            ]
            .concat(),
        ),
        ("screen", each_line(&|line| format!("\x1b[0;37m{line}\x1b[0m\x1b[K\r\n"))),
        (
            "PuTTY",
            [
                b"=~=~=~=~=~=~= PuTTY log 2026.01.02 03:04:05 =~=~=~=~=~=~=\r\n".to_vec(),
                each_line(&|line| format!("{line}\r\n\r\n")),
            ]
            .concat(),
        ),
        (
            "a CI system",
            each_line(&|line| format!("\u{feff}2026-01-02T03:04:05.6789012Z \x1b[36m{line}\n")),
        ),
        (
            "grep's colours",
            each_line(&|line| {
                format!("{}\n", line.replacen("iVBG", "\x1b[01;31m\x1b[KiVBG\x1b[m\x1b[K", 1))
            }),
        ),
        (
            "PowerShell",
            "\u{feff}"
                .encode_utf16()
                .chain(log.replace('\n', "\r\n").encode_utf16())
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        (
            "the kernel's lines between",
            each_line(&|line| format!("{line}\n[ 1.5] eth0: up @ 1 Gb/s\nprompt> ")),
        ),
        ("a terminal of 80 columns", each_line(&folded)),
        (
            "folded, in a diff",
            each_line(&folded)
                .split_inclusive(|byte| *byte == b'\n')
                .flat_map(|line| [b"+", line].concat())
                .collect(),
        ),
        (
            "the kernel's lines between folds",
            each_line(&|line| folded(line).replace('\n', "\n[ 1.5] eth0: up\n")),
        ),
        (
            "folded by moving the cursor",
            each_line(&|line| folded(line).replace("\r\n", "\x1b[24;1H")),
        ),
        ("UTF-16 with no mark", log.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("backwards", log.lines().rev().flat_map(|line| [line, "\n"]).collect::<String>().into()),
        ("each line twice", each_line(&|line| format!("{line}\n{line}\n"))),
        ("carriage returns alone", each_line(&|line| format!("{line}\r"))),
        ("cut off after the trace", log.rsplit_once("\nverdict").unwrap().0.into()),
        ("after an older boot", format!("{}{log}", demo("pages=1")?.console).into()),
    ];
    let clean = read(&boot, JSON, log.as_bytes())?;
    assert_eq!(clean.0, 0);
    for (name, bytes) in forms {
        assert!(read(&boot, JSON, &bytes)? == clean, "{name}");
    }
    Ok(())
}

/// Something that a tool does to all of a log's text. None of these loses anything.
type Change = fn(&str, &mut Rng) -> String;

fn each_line(log: &str, change: impl FnMut(&str) -> String) -> String {
    log.lines().map(change).map(|line| line + "\n").collect()
}

fn fold(log: &str, random: &mut Rng) -> String {
    let width = random.usize(40..200);
    each_line(log, |line| {
        line.as_bytes().chunks(width).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n")
    })
}

fn stamp(log: &str, random: &mut Rng) -> String {
    let style = random.usize(..3);
    each_line(log, |line| {
        let time = random.u32(..2_000_000);
        match style {
            0 => format!("2026-01-02T03:04:05.{time:07}Z {line}"),
            1 => format!("[{time}.5] {line}"),
            _ => format!("test\tme@board\t{time}:{line}"),
        }
    })
}

fn reorder(log: &str, random: &mut Rng) -> String {
    let mut lines: Vec<_> = log.lines().collect();
    for _ in 0..random.usize(1..6) {
        let (one, other) = (random.usize(..lines.len()), random.usize(..lines.len()));
        match random.usize(..5) {
            0 => lines.swap(one, one.saturating_sub(1)),
            1 => lines.swap(one, other),
            2 => lines.insert(one, lines[other]),
            3 => lines.extend_from_within(one..),
            _ => random.shuffle(&mut lines[one.min(other)..one.max(other)]),
        }
    }
    lines.join("\n") + "\n"
}

fn colour(log: &str, random: &mut Rng) -> String {
    let codes = ["\x1b[1;31m", "\x1b(B\x1b[m", "\x1b]0;make\x07", "\x1b[?25l", "\x1b]8;;\x1b\\"];
    let moves = ["x\x08", "ab\x1b[2D\x1b[K", "\x1b7\x1b[24;1Hjob 1 of 2\x1b8"];
    each_line(log, |line| {
        let (before, after) = line.split_at(random.usize(..=line.len()));
        format!(
            "\x1b[36m{before}{}{after}\x1b[0m",
            random.choice([&codes[..], &moves].concat()).unwrap()
        )
    })
}

fn junit(log: &str, random: &mut Rng) -> String {
    let text = log.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text = text.replace('\x1b', if random.bool() { "#x1B" } else { "&#27;" });
    let text =
        if random.bool() { text } else { text.replace('\n', "&#10;").replace('\r', "&#xD;") };
    format!("<?xml version=\"1.0\"?>\n<testsuite><system-out>{text}</system-out></testsuite>\n")
}

fn json(log: &str, random: &mut Rng) -> String {
    let json = match random.usize(..3) {
        0 => json!({ "output": log }).to_string(),
        1 => format!("{:#}", json!({ "lines": log.lines().collect::<Vec<_>>() })),
        _ => each_line(log, |line| {
            json!({ "log": format!("{line}\n"), "stream": "stdout" }).to_string()
        }),
    };
    if random.bool() { json } else { json.replace('/', "\\/").replace('+', "\\u002B") }
}

/// In the order in which they befall a log.
const CHANGES: [(&str, Change); 11] = [
    ("reordered", reorder),
    ("stamped", stamp),
    ("folded", fold),
    ("each line twice", |log, _| each_line(log, |line| format!("{line}\n{line}"))),
    ("quoted", |log, random| {
        let margin = random.choice(["    ", "\t", "> ", "# ", "qemu | "]).unwrap();
        each_line(log, |line| format!("{margin}{line}"))
    }),
    ("stamped again", stamp),
    ("coloured", colour),
    ("CRLF", |log, _| log.replace('\n', "\r\n")),
    ("banners", |log, _| format!("=== lines with {LINE_PREFIX} follow ===\n{log}=== end ===\n")),
    ("JSON", json),
    ("JUnit", junit),
];

#[test]
fn changes_in_any_combination_give_the_same_report() -> Result<()> {
    let boot = demo("cpus=1")?;
    let clean = read(&boot, JSON, boot.console.as_bytes())?;
    assert_eq!(clean.0, 0);
    let mut failures = Vec::new();
    for seed in 0..120 {
        let (mut random, mut log, mut names) = (Rng::with_seed(seed), boot.console.clone(), vec![]);
        for (name, change) in CHANGES {
            if random.u8(..5) < 2 {
                log = change(&log, &mut random);
                names.push(name);
            }
        }
        let bytes = match random.u8(..4) {
            0 => format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => log.into_bytes(),
        };
        if read(&boot, JSON, &bytes)? != clean {
            failures.push(format!("seed {seed}: {names:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

#[test]
fn boots_that_print_the_same_packets_are_told_apart() -> Result<()> {
    let boot = demo("cpus=1")?;
    let (one, other) = (&boot.console, &demo("cpus=1 pages=1")?.console);
    let packets = |log: &str| -> Vec<String> {
        log.lines()
            .filter(|line| line.contains(LINE_PREFIX))
            .map(|line| format!("{line}\n"))
            .collect()
    };
    let lines = packets(one);
    let (head, tail) = (lines[..5].concat(), lines[lines.len() - 3..].concat());
    let run = |log: &str, run: usize| {
        read(&boot, &[JSON, &["--run", &run.to_string()]].concat(), log.as_bytes())
    };
    for (name, log, runs) in [
        ("the same twice", format!("{one}{one}{tail}"), vec![one, one]),
        ("a crash, then the same", format!("{head}{one}"), vec![&head, one]),
        ("a crash, then another", format!("{head}{other}"), vec![&head, other]),
        ("an older run's tail", format!("{one}{other}{tail}"), vec![one, other]),
        ("one, another and one", format!("{one}{tail}{other}{one}"), vec![one, other, one]),
        ("its own head", format!("{one}{head}"), vec![one]),
    ] {
        for (number, alone) in (1..).zip(&runs) {
            assert!(run(&log, number)? == run(alone, 1)?, "{name}: run {number}");
        }
        assert_eq!(run(&log, runs.len() + 1)?.0, 1, "{name}");
    }

    // Only a notice can say that the last of these may have been a boot that crashed.
    let output =
        output_within(perfmon()?.arg("report").arg(boot.folder().join("saved.log")), DEADLINE)?;
    assert!(String::from_utf8(output.stderr)?.contains("if that was another boot"));
    Ok(())
}

#[test]
fn damage_invents_no_sample_and_is_measured() -> Result<()> {
    let boot = demo("")?;
    let log = boot.console.as_bytes();
    let samples = |log: &[u8]| -> Result<(i32, HashSet<String>)> {
        let (status, dump) = read(&boot, &["dump"], log)?;
        Ok((
            status,
            dump.lines().filter(|line| line.contains(" sample ")).map(Into::into).collect(),
        ))
    };
    let (_, all) = samples(log)?;
    // The bytes of the frames, but for the last digits of each, which have bits to spare.
    let lines = boot
        .console
        .match_indices(LINE_PREFIX)
        .map(|(at, _)| at..at + boot.console[at..].find('\n').unwrap() - 4);
    let in_trace: Vec<_> = lines.flatten().collect();
    let mut random = Rng::with_seed(7);
    for round in 0..40 {
        let mut damaged = log.to_vec();
        let mut places: Vec<_> =
            (0..1 + round % 4).map(|_| in_trace[random.usize(..in_trace.len())]).collect();
        places.sort_by(|one, other| other.cmp(one));
        places.into_iter().for_each(|at| {
            if round % 2 == 0 { _ = damaged.remove(at) } else { damaged[at] ^= random.u8(1..) }
        });
        let (status, left) = samples(&damaged)?;
        assert!(
            status == 3 && left.is_subset(&all) && left.len() + 4 * 200 > all.len(),
            "round {round}: {status}"
        );
        let report = Report::parse(&read(&boot, JSON, &damaged)?.1)?;
        assert_eq!(
            (report.number("samples") + report.number("missing")) as usize,
            all.len(),
            "round {round}"
        );
    }

    let (status, left) = samples(&log[..log.len() / 2])?;
    assert!(status == 3 && left.is_subset(&all) && left.len() > all.len() / 3);
    assert_eq!(samples(boot.console.replace("demo: ", "\0@\u{89}").as_bytes())?, (0, all));
    Ok(())
}

#[test]
fn a_reader_can_join_a_stream_in_the_middle() -> Result<()> {
    let boot = crate::arm("run=stream mode=stream events=sw_incr@1:pc work=increments rounds=60000 throttle=0 pages=4")?.run()?;
    let log = boot.console.as_bytes();
    let (status, json) = read(&boot, JSON, &log[log.len() / 8..log.len() / 8 * 7])?;
    let report = Report::parse(&json)?;
    assert_eq!((status, &report.0["event"]), (3, &"sw_incr".into()));
    assert!(report.number("samples") > 30_000 && report.number("missing") > 3000);
    Ok(())
}
