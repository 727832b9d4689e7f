//! What `diff` takes for a regression: in counted traces, after edits that only move cost, in the
//! host's time, and in spans.

use perfmon_core::record::*;
use perfmon_core::{EventId, Flags};
use serde_json::json;

use crate::made_up::MadeUp;
use crate::support::{Ran, columns, named, shell};

const EVENT: EventId = EventId::local(0);

/// A stack with its outermost function first, its samples, and the calls that a counted trace has.
/// A function called `?` has no symbol.
type Line<'a> = (&'a str, u64, u64);

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn start(source: SourceKind, event: &str) -> MadeUp {
        let mut trace = MadeUp::empty();
        trace.add(0, Properties::new(Arch::X86_64, source, 0, 0, 0, 0, 0, 0));
        trace.add(0, Setup::new(1_000_000_000, BufferMode::Stream));
        trace.add(0, EventInfo::new(EVENT, 1, Flags::PC | Flags::STACK, event.as_bytes()));
        trace
    }

    /// Each trace has its code at another address.
    fn write(&self, name: &str, source: SourceKind, lines: &[Line<'_>]) {
        let is_counted = source == SourceKind::Plugin;
        let mut trace = Self::start(source, if is_counted { "instructions" } else { "cpu-clock" });
        let base = 0x10_0000 * (1 + self.0.path().read_dir().unwrap().count() as u64);
        let mut functions = Vec::from_iter(lines.iter().flat_map(|line| line.0.split(';')));
        functions.sort();
        functions.dedup();
        let address = |name| base + 0x100 * functions.binary_search(&name).unwrap() as u64;
        for function in functions.iter().filter(|name| **name != "?") {
            trace.add(0, Symbol::new(address(function), 0x100, function.as_bytes()));
        }
        for (stack, samples, calls) in lines {
            let stack = Vec::from_iter(stack.rsplit(';').map(address));
            let frames = Vec::from_iter(stack[1..].iter().map(|it| Address::new(it + 8)));
            let (mut sample, mut payload) = (Sample::default(), Vec::new());
            (sample.event, sample.pc, sample.weight) = (EVENT, Some(stack[0]), 1);
            (sample.privilege, sample.stack.is_unwound) = (Privilege::Kernel, true);
            (sample.stack.frames, sample.stack.kernel_frames) = (&frames, frames.len());
            if is_counted {
                leb128::write::unsigned(&mut payload, *calls).unwrap();
                payload.push(1);
                (sample.weight, sample.payload) = (*samples, &payload);
            }
            for _ in 0..samples / sample.weight {
                trace.time += 1;
                trace.add(0, sample);
            }
        }
        trace.save(self.0.path(), name);
    }

    fn with_pair(source: SourceKind, old: &[Line<'_>], new: &[Line<'_>]) -> Self {
        let this = Self::new();
        this.write("old", source, old);
        this.write("new", source, new);
        this
    }

    fn write_spans(&self, name: &str, lengths: impl Iterator<Item = u64>) {
        let mut trace = Self::start(SourceKind::Timer, "timer");
        trace.add(0, LabelName::new(1, b"read"));
        for length in lengths {
            trace.add(0, SpanBegin::new(1, 0));
            trace.time += length;
            trace.add(0, SpanEnd::new(1));
            trace.time += 10;
        }
        trace.save(self.0.path(), name);
    }

    fn diff(&self, arguments: &str) -> Ran {
        Ran::of(&mut shell(self.0.path(), &format!("perfmon diff {arguments}")))
    }
}

const KERNEL: [Line<'_>; 4] =
    [("main", 500, 1), ("main;read", 1000, 10), ("main;read;copy", 2000, 20), ("main;?", 500, 5)];

#[test]
fn counted_runs_at_two_load_addresses_are_equal() {
    let folder = Folder::with_pair(SourceKind::Plugin, &KERNEL, &KERNEL);
    let text = folder.diff("old new --fail-above 0").ok().out;
    assert!(text.contains("(0, +0.0%)") && text.contains("no function changed"), "{text}");
}

#[test]
fn one_more_instruction_or_call_among_billions_shows() {
    let old = [("main;copy", 5_000_000_000, 20), ("main;lock", 70, 7), ("main;same", 9, 1)];
    let new = [("main;copy", 5_000_000_001, 20), ("main;lock", 70, 10), ("main;same", 9, 1)];
    let folder = Folder::with_pair(SourceKind::Plugin, &old, &new);
    let text = folder.diff("old new --fail-above 0").ends(1, "copy itself grew").out;
    let rows =
        Vec::from_iter(text.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")));
    assert_eq!(rows[3], "5,000,000,000 +1 5,000,000,000 +1 20 0 +0.0% copy");
    assert_eq!(rows[5], "70 0 70 0 7 +3 +0.0% lock");
    assert!(!text.contains("same"), "{text}");
    let json = folder.diff("old new --format json --fail-above 0.001").ok().json();
    let lock = named(&json["functions"], "lock");
    assert_eq!([&json["exact"], &lock["calls_change"]], [&json!(true), &json!(3)]);
}

#[test]
fn an_edit_that_only_moves_cost_is_no_regression() {
    let [main, read, copy, unnamed] = KERNEL;
    let edits: [(&str, &[Line<'_>]); 9] = [
        ("renamed", &[main, ("main;get", 1000, 10), ("main;get;copy", 2000, 20), unnamed]),
        ("numbered", &[main, read, ("main;read;copy.isra.7", 2000, 20), unnamed]),
        ("inlined", &[main, ("main;read", 3000, 10), unnamed]),
        ("partly inlined", &[main, ("main;read", 2000, 10), ("main;read;copy", 1000, 10), unnamed]),
        ("split", &[main, ("main;read;fill", 1000, 10), copy, unnamed]),
        ("moved to its caller", &[main, read, ("main;copy", 2000, 20), unnamed]),
        ("named", &[main, read, copy, ("main;boot", 500, 5)]),
        ("stripped", &[main, read, ("main;read;?", 2000, 20), unnamed]),
        ("with no stacks", &[main, ("read", 1000, 10), ("copy", 2000, 20), unnamed]),
    ];
    for source in [SourceKind::Plugin, SourceKind::Pmu] {
        for (edit, lines) in edits {
            let folder = Folder::with_pair(source, &KERNEL, lines);
            for traces in ["old new", "new old"] {
                let ran = folder.diff(&format!("{traces} --fail-above 0"));
                assert_eq!(ran.status, 0, "{edit}, {source:?}, {traces}: {ran:?}");
            }
        }
        let (old, new) = ([("read", 1000, 10), ("copy", 2000, 20)], [("read", 3000, 10)]);
        Folder::with_pair(source, &old, &new).diff("old new --fail-above 0").ok();
    }
}

#[test]
fn a_renamed_function_keeps_its_row_and_hides_no_growth_of_another() {
    let old = [("main;a::copy", 2000, 9), ("main;a::fill", 2000, 9), ("main;lock", 900, 9)];
    let new = [("main;b::copy", 2000, 9), ("main;b::fill", 2000, 9), ("main;take", 900, 9)];
    let old = [&old[..], &[("main;hash", 1000, 9), ("main;wait", 1000, 9)]].concat();
    let new = [&new[..], &[("main;hash", 1500, 9), ("main;wait", 500, 9)]].concat();
    for source in [SourceKind::Plugin, SourceKind::Pmu] {
        let folder = Folder::with_pair(source, &old, &new);
        let json =
            folder.diff("old new --fail-above 5 --format json").ends(1, "hash itself").json();
        let rows = ["b::copy", "b::fill", "take"].map(|name| named(&json["functions"], name));
        let expected = json!([["a::copy", 0], ["a::fill", 0], ["lock", 0]]);
        assert_eq!(columns(&json!(rows), &["was", "change"]), expected);
        assert!(folder.diff("old new").out.contains("take (was lock)"));
    }
}

#[test]
fn new_or_unnamed_code_that_adds_to_the_whole_is_a_regression() {
    for more in [("fresh", 400, 1), ("?", 400, 1)] {
        let new = [&KERNEL[..], &[more]].concat();
        let folder = Folder::with_pair(SourceKind::Plugin, &KERNEL, &new);
        folder.diff("old new --fail-above 9").ends(1, "the whole grew by 10.0%");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn with_no_stacks_or_calls_debug_information_shows_what_was_inlined() {
    let folder = Folder::new();
    let source = "static inline __attribute__((always_inline)) void step(void) { asm(\"nop\"); }
        void (*outside)(void) = step;
        void user(void) { step(); }";
    std::fs::write(folder.0.path().join("k.c"), source).unwrap();
    let flags = "-O2 -nostdlib -static -fcf-protection=none -falign-functions=256 -Wl,-e,user";
    let build = format!("cc {flags} -g k.c -o k && strip -g k -o bare && nm k");
    let symbols = Ran::of(&mut shell(folder.0.path(), &build)).ok().out;
    for (name, in_step) in [("old", 2000), ("new", 1000)] {
        let mut trace = Folder::start(SourceKind::Pmu, "cycles");
        for index in 0..4000 {
            let function = if index < in_step { " step" } else { " user" };
            let line = symbols.lines().find(|line| line.ends_with(function)).unwrap();
            let mut sample = Sample::default();
            (sample.event, sample.weight, sample.privilege) = (EVENT, 1, Privilege::Kernel);
            sample.pc = u64::from_str_radix(&line[..16], 16).ok();
            trace.time += 1;
            trace.add(0, sample);
        }
        trace.save(folder.0.path(), name);
    }
    folder.diff("old new --fail-above 5 --elf k").ok();
    folder.diff("old new --fail-above 5 --elf bare").ends(1, "user itself grew");
}

/// A run on a host that takes `percent` of its usual time, where `heavy` has `work` percent.
fn on_host(percent: u64, work: u64) -> [Line<'static>; 2] {
    [("main;heavy", 6 * percent * work / 100, 0), ("main;light", 2 * percent, 0)]
}

#[test]
fn one_pair_in_the_hosts_time_shows_no_change_of_a_total() {
    for source in [SourceKind::Emulator, SourceKind::Linux] {
        let folder = Folder::with_pair(source, &on_host(100, 100), &on_host(300, 130));
        let json = folder.diff("old new --format json").ok().out;
        assert!(!json.contains("true"), "{json}");
        folder.diff("old new --fail-above 10").ends(2, "at least 3 runs a side");

        folder.write("worse", source, &on_host(100, 1000));
        let json = folder.diff("old worse --format json").ok().json();
        let rows = columns(&json["functions"], &["name", "significant", "total_significant"]);
        let expected =
            json!([["heavy", true, true], ["main", false, false], ["light", false, false]]);
        assert_eq!((rows, &json["significant"]), (expected, &json!(false)));
    }
}

#[test]
fn several_runs_are_judged_by_their_spread() {
    let folder = Folder::new();
    for (side, work, hosts) in [
        ("old", 100, [100, 96, 104, 99, 103]),
        ("same", 100, [105, 98, 101, 106, 102]),
        ("slow", 120, [97, 103, 100, 105, 98]),
        ("busy", 100, [100, 250, 110, 180, 105]),
    ] {
        for (run, host) in hosts.into_iter().enumerate() {
            folder.write(&format!("{side}{run}"), SourceKind::Emulator, &on_host(host, work));
        }
    }
    for runs in ["old? --vs same?", "old? --vs busy?", "busy? --vs old?", "old? --vs old[012]"] {
        let json = folder.diff(&format!("{runs} --fail-above 0 --format json")).ok().out;
        assert!(!json.contains("true"), "{json}");
    }
    folder.diff("old? --vs busy? --fail-above 10").ends(0, "the runs vary so much");
    let slow = folder.diff("old? --vs slow? --fail-above 10 --format json");
    let json = slow.ends(1, "heavy itself grew by 14.9%").json();
    assert_eq!(
        columns(&json!([json]), &["runs", "before", "significant"]),
        json!([[[5, 5], 796, true]])
    );
    assert_eq!(named(&json["functions"], "light")["significant"], false);
    folder.diff("slow? --vs old? --fail-above 0 --svg graph").ok();
    folder.diff("old0 old1 old2").ends(2, "--vs");
}

#[test]
fn shares_find_growth_that_the_hosts_load_hides_and_take_no_gain_for_it() {
    let folder = Folder::new();
    let hosts = [100, 190, 108, 95, 130, 104, 250, 112];
    for (run, host) in hosts.into_iter().enumerate() {
        let [heavy, light] = on_host(host, 100);
        let gain = [heavy, (light.0, light.1 * 7 / 10, 0)];
        for (side, lines) in [("old", [heavy, light]), ("slow", on_host(host, 120)), ("gain", gain)]
        {
            folder.write(&format!("{side}{run}"), SourceKind::Emulator, &lines);
        }
        let wild = [60, 300, 150, 80, 400, 110, 220, 500][run];
        folder.write(&format!("wild{run}"), SourceKind::Emulator, &on_host(wild, 120));
    }
    folder.diff("old? --vs slow? --fail-above 5").ends(1, "heavy itself grew");
    folder.diff("old? --vs gain? --fail-above 5").ok();
    folder.diff("old? --vs wild? --fail-above 5").ends(1, "the share of heavy grew");
}

#[test]
fn spans_fail_when_they_grow_beyond_their_own_noise() {
    let folder = Folder::new();
    let write = |name: &str, seed: u64, count: usize, change: fn(usize, u64) -> u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        folder.write_spans(name, (0..count).map(|index| change(index, random.u64(1000..2000))));
    };
    write("old", 0, 2000, |_, length| length);
    for seed in 1..=10 {
        write("same", seed, 2000, |_, length| length);
        folder.diff("--spans old same --fail-above 0").ok();
    }
    write("slow", 1, 2000, |_, length| length * 12 / 10);
    folder.diff("--spans old slow --fail-above 10").ends(1, "the p50 of read:0 grew");
    folder.diff("--spans old slow --fail-above 30").ok();
    folder.diff("--spans slow old --fail-above 0").ok();
    write("tail", 2, 2000, |index, length| if index % 30 == 0 { 3000 } else { length });
    let tail = folder.diff("--spans old tail --fail-above 10 --format json");
    let json = tail.ends(1, "the p99 of read:0 grew").json();
    assert_eq!(
        json["spans"][0]["significant"],
        json!({ "p50": false, "p99": true, "total": false })
    );
}

#[test]
fn a_span_that_runs_once_needs_several_runs() {
    let folder = Folder::new();
    for (run, length) in [1000, 1010, 990, 1005].into_iter().enumerate() {
        folder.write_spans(&format!("old{run}"), [length].into_iter());
        folder.write_spans(&format!("new{run}"), [length + 200].into_iter());
    }
    folder.diff("--spans old0 new0 --fail-above 10").ends(2, "too few times");
    folder.diff("--spans old? --vs new? --fail-above 10").ends(1, "grew by 20.0%");
    folder.diff("--spans old[01] --vs old[23] --fail-above 0").ok();
}
