//! What the reading commands say of wrong, damaged and old input.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use perfmon_core::buffer::build::header;
use perfmon_core::record::Arch;
use perfmon_hosted::Trace;

use crate::made_up::compiler;
use crate::support::{command, named, perfmon, report};

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

#[test]
fn traces_of_every_version_open_whole() {
    for name in ["v1.perfmon", "v1.memory", "v2.perfmon", "v2.memory", "v2-latency.perfmon"] {
        let expected = fs::read_to_string(golden(&format!("{name}.txt"))).unwrap();
        assert_eq!(perfmon("dump {}", &[&golden(name)]).ok().out, expected);
    }
    let stacks = fs::read_to_string(golden("v2-counted.perfmon.folded")).unwrap();
    let counted = golden("v2-counted.perfmon");
    assert_eq!(perfmon("export --to folded -o - {}", &[&counted]).ok().out, stacks);
}

#[test]
fn each_wrong_kind_of_input_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut newer = fs::read(golden("v1.perfmon")).unwrap();
    let len = perfmon_core::stream::Packet::parse(&newer).unwrap().bytes().len();
    newer[4] = 3;
    let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&newer[..len - 4]);
    let newer = [b"log\n", &newer[..len - 4], &checksum.to_le_bytes()].concat();
    let cases: [(&[u8], &str); 8] = [
        (b"", "it is empty"),
        (b"Booting...\r\nlogin: me@example\r\n", "it is text with no trace in it"),
        (b"\x00\x01\x02\x03 some other format", "not a kind of file that perfmon reads"),
        (
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0",
            "an ELF program and not a trace; give it with --elf",
        ),
        (b"\x1f\x8b\x08", "gzip data"),
        (&newer, "format version 3, which is newer than this perfmon reads"),
        (b"@perfmon:iVBGTQEBGgDFAAAA\n", "1 packet of a trace, and none is whole"),
        (br#"{"num_traces": 4000000000, "output_path_prefix": "x"}"#, "over 65536 buffers"),
    ];
    for (bytes, message) in cases {
        fs::write(folder.path().join("input"), bytes).unwrap();
        perfmon("report {}", &[&folder.path().join("input")]).ends(1, message);
    }
    perfmon("report {}", &[folder.path()]).ends(1, "not a gator capture");
    perfmon("report /no/such/file", &[]).ends(1, "/no/such/file: No such file");
    perfmon("report {} --elf {}", &[&golden("v1.perfmon"), &golden("v1.perfmon")])
        .ends(1, "not an ELF file");
}

#[test]
fn standard_input_may_be_a_pipe() {
    let mut child = command()
        .args(["report", "-", "--format", "json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    std::io::copy(
        &mut fs::File::open(golden("v1.perfmon")).unwrap(),
        &mut child.stdin.take().unwrap(),
    )
    .unwrap();
    let json: serde_json::Value =
        serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(json, report(&golden("v1.perfmon")));
}

#[test]
fn ids_that_fit_both_of_fuchsias_schemes_are_settled_by_the_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let count = [3, 0, 0x02, 0x08, 9, 0, 0, 0, 0, 0, 0, 0];
    fs::write(&file, [header(Arch::X86_64, false, 1, count.len()).as_flattened(), &count].concat())
        .unwrap();
    assert_eq!(
        perfmon("report {} --format json", &[file.path()]).ends(0, "--event-ids 5/11").json()["events"]
            [0]["name"],
        "0x802"
    );
    for (scheme, name) in [("6/10", "unhalted_core_cycles"), ("5/11", "unhalted_reference_cycles")]
    {
        let json =
            perfmon(&format!("report {{}} --format json --event-ids {scheme}"), &[file.path()])
                .ok()
                .json();
        assert_eq!(named(&json["events"], name)["count"], 9);
    }
}

#[test]
fn a_file_that_a_trace_names_cannot_block_the_reader() {
    let folder = tempfile::tempdir().unwrap();
    let session = folder.path().join("out.cpsession");
    perfmon("export {} --to cpuperf -o {}", &[&compiler(folder.path(), 1), &session]).ok();
    let buffer = folder.path().join("out.0.1.cpuperf");
    fs::remove_file(&buffer).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&buffer).status().unwrap().success());
    assert_eq!(
        perfmon("report {} --format json", &[&session]).ends(3, "not a regular file").json()["samples"],
        30
    );
}

/// The samples of a file, and whether anything was wrong with it.
fn samples_of(path: &Path) -> (usize, bool) {
    let mut samples = 0;
    let read = Trace::open(path).and_then(|mut trace| {
        trace.for_each(|record| samples += usize::from(record.data.kind() == "sample"))
    });
    (samples, !matches!(read, Ok(None)))
}

#[test]
fn every_format_survives_a_cut_at_any_byte_and_random_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, at) = (compiler(folder.path(), 1), |name: &str| folder.path().join(name));
    for (format, name) in [("perf", "perf.data"), ("apc", "out.apc"), ("cpuperf", "out")] {
        perfmon(&format!("export {{}} --to {format} -o {{}}"), &[&trace, &at(name)]).ok();
    }
    let (input, mut random) = (at("input"), fastrand::Rng::with_seed(1));
    for (path, has_end) in [
        (trace, true),
        (at("perf.data"), false),
        (at("out.apc/0000000000"), false),
        (at("out.0.0.cpuperf"), true),
        (golden("v1.memory"), false),
    ] {
        let (bytes, (all, damaged)) = (fs::read(&path).unwrap(), samples_of(&path));
        assert!(all != 0 && !damaged, "{path:?}");
        for len in (0..bytes.len()).step_by(bytes.len() / 8192 + 1) {
            fs::write(&input, &bytes[..len]).unwrap();
            let (samples, damaged) = samples_of(&input);
            assert!(samples <= all && (damaged || !has_end), "{path:?} cut at {len}");
        }
        for _ in 0..300 {
            let mut changed = bytes.clone();
            (0..3).for_each(|_| {
                changed[random.usize(..bytes.len())] =
                    [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)]
            });
            fs::write(&input, changed).unwrap();
            assert!(samples_of(&input).0 < bytes.len(), "{path:?}");
        }
    }
}
