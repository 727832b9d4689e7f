//! What other tools get from an export.

use std::process::Command;

use perfmon_core::record::*;
use prost::Message;

use crate::made_up::{CYCLES, INSTRUCTIONS, MadeUp, compiler};
use crate::made_up_elf::program;
use crate::support::{Ran, perfmon};

#[test]
#[ignore = "needs perf"]
fn perf_gets_settled_callers_and_harmless_names_and_does_not_warn() {
    let (folder, mut trace) = (tempfile::tempdir().unwrap(), MadeUp::new(&[]));
    // `f1` calls `f2`, which has no frame, so only the top of the stack has its caller.
    let elf = program(folder.path(), Arch::X86_64, &[&[0xe8, 0xfb, 0, 0, 0], &[0xc3]]);
    trace.add(0, Properties::new(Arch::X86_64, SourceKind::Pmu, 1, 1, 64, 6, 32, 0));
    trace.add(0, Image::new(Some(0), 0x9000, 0x100, None, b"red\x1b[31m", &[]));
    let (mut sample, top) = (Sample::default(), [Address::new(0x105)]);
    (sample.event, sample.weight, sample.stack.top) = (CYCLES, 100, &top);
    for (privilege, pc) in [(Privilege::Kernel, 0x200), (Privilege::User, 0x9000)] {
        (sample.privilege, sample.pc) = (privilege, Some(pc));
        trace.add(0, sample);
    }
    let (trace, data) = (trace.save(folder.path(), "trace"), folder.path().join("perf.data"));
    perfmon("export {} --elf {} --to perf -o {}", &[&trace, &elf, &data]).ok();

    let perf = |words: &[&str]| Ran::of(Command::new("perf").args(words).arg(&data)).ok();
    let script = perf(&["script", "-F", "ip,dso", "-i"]).out;
    let addresses = Vec::from_iter(script.lines().filter_map(|it| it.split_whitespace().next()));
    assert_eq!(addresses[..2], ["200", "105"], "{script}");
    assert!(script.contains(r"red\u{1b}[31m") && !script.contains('\x1b'), "{script}");
    let warnings = perf(&["report", "--stdio", "-i"]).err;
    assert!(!warnings.contains("restricted"), "{warnings}");
}

#[test]
fn loss_to_a_full_buffer_keeps_its_cause_in_perfs_records() {
    let folder = tempfile::tempdir().unwrap();
    let trace = compiler(folder.path(), 1);
    for format in ["perf", "apc"] {
        let copy = folder.path().join(format!("copy.{format}"));
        perfmon(&format!("export {{}} --to {format} -o {{}}"), &[&trace, &copy]).ok();
        let report = perfmon("report {}", &[&copy]).ok().out;
        assert!(report.contains(" 4 samples (a buffer was full)\n"), "{format}: {report}");
    }
}

/// As much of a Perfetto trace as tells its events apart.
#[derive(Message)]
pub struct Timeline {
    #[prost(message, repeated, tag = 1)]
    pub packets: Vec<Packet>,
}

#[derive(Message)]
pub struct Packet {
    #[prost(uint32, tag = 10)]
    sequence: u32,
    #[prost(bytes, optional, tag = 12)]
    interned: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = 59)]
    defaults: Option<Vec<u8>>,
    #[prost(message, optional, tag = 66)]
    pub sample: Option<PerfSample>,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint64, tag = 6)]
    pub count: u64,
}

#[test]
fn each_event_of_a_timeline_has_its_own_name_stacks_and_totals() {
    let (folder, mut trace) = (tempfile::tempdir().unwrap(), MadeUp::new(&[b"main"]));
    for (event, weight) in [(CYCLES, 100), (INSTRUCTIONS, 7), (CYCLES, 100), (INSTRUCTIONS, 7)] {
        let mut sample = Sample::default();
        (sample.event, sample.weight, sample.pc) = (event, weight, Some(0x100));
        trace.add(0, sample);
    }
    let (trace, out) = (trace.save(folder.path(), "trace"), folder.path().join("timeline"));
    perfmon("export {} --to perfetto -o {}", &[&trace, &out]).ok();
    let packets = Timeline::decode(&*std::fs::read(out).unwrap()).unwrap().packets;
    for (name, totals) in [("cycles", [100, 200]), ("instructions", [7, 14])] {
        let names_it = |defaults: &Vec<u8>| defaults.ends_with(name.as_bytes());
        let opening = packets.iter().find(|it| it.defaults.as_ref().is_some_and(names_it)).unwrap();
        let own = Vec::from_iter(packets.iter().filter(|it| it.sequence == opening.sequence));
        let counts = own[1..].iter().map(|packet| packet.sample.as_ref().unwrap().count);
        assert_eq!(Vec::from_iter(counts), totals);
        assert!(own[1].interned.is_some() && own[2].interned.is_none());
    }
}
