//! Good inputs to start from: the golden traces and their exports, and any outside data.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use perfmon_core::stream::{LINE_PREFIX, Packet};

use crate::{COMMANDS, NEXT, Target, golden, path, perfmon};

/// Longer seeds are cut, because small inputs run faster.
const MAX_BYTES: usize = 20_000;

const EVENTS_XML: &[u8] = br#"<events><counter_set/><category name="c">
<event counter="cycles" class="delta"/></category></events>"#;
const KALLSYMS: &[u8] = b"0000000000001000 T _stext\n1100 t inner\t[module]\r\n2000 D data\n";
const ARGUMENTS: [&str; 6] = [
    "0,2-3",
    "0.5..2s",
    "-0x1_000",
    "cycles:u,{r01c2,faults}:Sk",
    "software/config=1,period=0x10,name=x/pp",
    "sched:sched_switch:k",
];

fn read(path: impl AsRef<Path>) -> Vec<u8> {
    let mut bytes = fs::read(path).expect("a seed");
    bytes.truncate(MAX_BYTES);
    bytes
}

/// The `files` that exporting the golden trace as `format` to `out` gives.
fn exported(format: &str, files: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().expect("a scratch folder");
    let (trace, out) = (golden("v1.perfmon"), path(folder.path(), "in"));
    perfmon(["export", &trace, "--to", format, "-o", &out].map(Into::into));
    files.iter().map(|name| read(folder.path().join(name))).collect::<Vec<_>>().join(NEXT)
}

/// What a folder of the outside data holds, if `PERFMON_CORPUS` names that.
fn outside(folder: &str) -> impl Iterator<Item = PathBuf> {
    let folder = std::env::var_os("PERFMON_CORPUS").map(|corpus| Path::new(&corpus).join(folder));
    let entries = folder.into_iter().flat_map(|folder| folder.read_dir().expect("outside data"));
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("outside data").path()).collect();
    paths.sort();
    paths.into_iter()
}

fn log(mut stream: &[u8]) -> Vec<u8> {
    let mut log = String::from("login: me@board\r\n");
    while let Ok(frame) = Packet::parse(stream) {
        let digits = base64::prelude::BASE64_STANDARD.encode(frame.bytes());
        let (start, end) = digits.split_at(20);
        log += &format!("[ 1.5] {LINE_PREFIX}{start}\x1b[0m\r\n{end}\r\n");
        stream = &stream[frame.bytes().len()..];
    }
    log.into()
}

/// Every seed of `target`, with every command.
pub fn seeds(target: &Target) -> Vec<Vec<u8>> {
    let trace = read(golden("v1.perfmon"));
    let mut seeds = match target.name {
        "stream" => vec![trace, read(golden("v2.perfmon"))],
        "log" => vec![log(&trace), trace],
        "memory" => ["v1.memory", "v2.memory"].map(|name| read(golden(name))).into(),
        "perf-data" => vec![exported("perf", &["in"])],
        "fuchsia" => vec![exported("cpuperf", &["in.0.0.cpuperf", "in.cpspec", "in"])],
        "gator" => {
            let capture = exported("apc", &["in/0000000000", "in/captured.xml"]);
            vec![[&capture, NEXT, EVENTS_XML].concat()]
        }
        "symbols" => vec![KALLSYMS.into(), read(std::env::current_exe().expect("this program"))],
        _ => ARGUMENTS.map(Into::into).into(),
    };
    match target.name {
        "perf-data" => seeds.extend(outside("perf-data").map(read)),
        "fuchsia" => seeds.extend(outside("perfmon").map(read)),
        "gator" => seeds.extend(
            outside("gator").filter(|path| path.is_dir()).map(|path| read(path.join("0000000000"))),
        ),
        "symbols" => seeds.extend(outside("gator").filter(|path| path.is_file()).map(read)),
        _ => {}
    }
    let with_commands = |seed: &Vec<u8>| {
        (0..COMMANDS.len() as u8).map(|choice| [&[choice], &seed[..]].concat()).collect::<Vec<_>>()
    };
    seeds.iter().flat_map(with_commands).collect()
}
