//! The names that perf gives its generic events.

use super::attr::{Attr, flag, pmu};

/// Each event's names, by its number. The first is the one that is shown.
pub const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
pub const SOFTWARE: [&[&str]; 10] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
];
pub const DUMMY: u64 = 9;

const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

#[derive(Clone)]
pub struct Generic {
    pub name: String,
    pub pmu: u32,
    pub config: u64,
}

/// Every name of every generic event, each event's shown name first.
pub fn generic() -> impl Iterator<Item = Generic> {
    let numbered = |table: &'static [&'static [&'static str]], pmu| {
        (0..).zip(table).flat_map(move |(config, names)| {
            names.iter().map(move |name| Generic { name: (*name).into(), pmu, config })
        })
    };
    let caches = (0..).zip(CACHES).flat_map(|(cache, name)| {
        (0..).zip(OPERATIONS).flat_map(move |(operation, results)| {
            (0..).zip(results).map(move |(miss, result)| {
                let config = cache | operation << 8 | miss << 16;
                Generic { name: format!("{name}-{result}"), pmu: pmu::CACHE, config }
            })
        })
    });
    numbered(&HARDWARE, pmu::HARDWARE).chain(numbered(&SOFTWARE, pmu::SOFTWARE)).chain(caches)
}

/// A name for an event that its file does not name.
pub fn of(attr: &Attr) -> String {
    // On a hybrid CPU the upper half says which PMU.
    let known =
        generic().find(|event| (event.pmu, event.config) == (attr.pmu, attr.config & 0xffff_ffff));
    let name = known.map_or_else(
        || match attr.pmu {
            pmu::RAW => format!("r{:x}", attr.config),
            pmu::TRACEPOINT => format!("tracepoint-{}", attr.config),
            pmu => format!("pmu{pmu}/config={:#x}/", attr.config),
        },
        |event| event.name,
    );
    match (attr.has(flag::EXCLUDE_KERNEL), attr.has(flag::EXCLUDE_USER)) {
        (true, false) => name + ":u",
        (false, true) => name + ":k",
        _ => name,
    }
}
