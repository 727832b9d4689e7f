//! A guest's console log, as people's tools save it and as bad lines damage it.

use std::collections::HashSet;
use std::fs;

use anyhow::Result;
use perfmon_core::stream::LINE_PREFIX;
use perfmon_qemu_tests::command::{DEADLINE, output_within};
use perfmon_qemu_tests::qemu::{Arch, Boot, Machine};
use perfmon_qemu_tests::report::{Report, perfmon};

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
    let folded = |line: &str| {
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
    let mut random = fastrand::Rng::with_seed(7);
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
