//! Spelling, against the sysfs of a made-up hybrid machine.

use std::fs;

use std::collections::BTreeSet;

use super::*;
use crate::formats::perf::Attr;
use crate::formats::perf::attr::flag;

fn machine() -> (tempfile::TempDir, Sysfs) {
    let root = tempfile::tempdir().unwrap();
    let files = [
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-1"),
        ("cpu_core/format/event", "config:0-7,32-35"),
        ("cpu_core/format/umask", "config:8-15"),
        ("cpu_core/format/inv", "config:23"),
        ("cpu_core/format/ldlat", "config1:0-15"),
        ("cpu_core/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
        ("cpu_core/events/mem-stores", "event=0xcd,umask=0x2"),
        ("cpu_atom/format/event", "config:0-7"),
        ("cpu_atom/format/umask", "config:8-15"),
        ("cpu_atom/events/mem-stores", "event=0xd0,umask=0x6"),
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "2-5"),
        ("cluster/type", "11"),
        ("cluster/cpumask", "0"),
        ("cluster/events/mem-stores", "config=0x99"),
        ("imc_0/type", "20"),
        ("imc_0/cpumask", "0"),
        ("imc_0/events/cas_count_read", "config=0x304"),
        ("imc_1/type", "21"),
        ("imc_1/cpumask", "0"),
        ("imc_1/events/cas_count_read", "config=0x305"),
        ("power/type", "12"),
        ("power/cpumask", "0"),
        ("events/sched/sched_switch/format", "name: sched_switch\nID: 321\n"),
    ];
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    let sysfs = Sysfs { devices: root.path().into(), tracing: vec![root.path().into()] };
    (root, sysfs)
}

fn parsed(text: &str) -> anyhow::Result<Vec<Group>> {
    parse(&[text.into()], &machine().1)
}

#[test]
fn each_spelling_gives_the_attribute_that_perf_gives() {
    let only_user = flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR;
    let cases = [
        ("cycles:u", 0, 0, 0, only_user),
        ("Branch-Misses:ukpp", 0, 5, 0, flag::EXCLUDE_HYPERVISOR | 2 << 15),
        ("cs", 1, 3, 0, 0),
        ("L1-dcache-load-misses", 3, 0x1_0000, 0, 0),
        ("r01c2", 4, 0x1c2, 0, 0),
        ("cpu_core/event=0x18e,umask=2,inv/u", 4, 0x1_0080_028e, 0, only_user),
        ("cpu_core/mem-loads,ldlat=30/", 4, 0x1cd, 30, 0),
        ("mem-loads", 4, 0x1cd, 3, 0),
        ("power/config=2/", 12, 2, 0, 0),
        ("sched:sched_switch", 2, 321, 0, 0),
    ];
    for (text, pmu, config, config1, flags) in cases {
        let event = &parsed(text).unwrap()[0].events[0];
        assert_eq!(
            (&*event.name, event.attr),
            (text, Attr { config1, flags, ..Attr::new(pmu, config) })
        );
    }
}

#[test]
fn commas_split_events_but_not_groups_or_terms() {
    let groups = parsed("faults, {cycles/period=9,name=mine/,instructions}:Su,cs,").unwrap();
    let names: Vec<Vec<_>> = groups
        .iter()
        .map(|group| group.events.iter().map(|event| &*event.name).collect())
        .collect();
    assert_eq!(names, [&["faults"][..], &["mine:u", "instructions:u"], &["cs"]]);
    assert!(groups[1].timebase && groups[1].events[0].attr.period == 9);
}

#[test]
fn a_generic_event_is_opened_on_every_kind_of_core_under_one_key() {
    let groups =
        place(parsed("{instructions,r3c},faults,cpu_atom/config=1/").unwrap(), &machine().1);
    let summary = |group: &Group| {
        let events = group
            .events
            .iter()
            .map(|event| (event.key.0 & 0xff, event.attr.pmu, event.attr.config));
        (group.cpus.as_ref().map(BTreeSet::len), events.collect::<Vec<_>>())
    };
    let expected = [
        (Some(4), vec![(0, 0, 10 << 32 | 1), (1, 10, 0x3c)]),
        (Some(2), vec![(0, 0, 4 << 32 | 1), (1, 4, 0x3c)]),
        (None, vec![(2, 1, 2)]),
        (Some(4), vec![(3, 10, 1)]),
    ];
    assert_eq!(groups.iter().map(summary).collect::<Vec<_>>(), expected);
}

#[test]
fn mistakes_are_named() {
    let cases = [
        ("cylces", "unknown event `cylces`; did you mean `cycles`?"),
        ("sched:sched_swich", "did you mean `sched:sched_switch`?"),
        ("cpu_core/umsk=1/", "unknown term `umsk`; did you mean `umask`?"),
        ("cpu_core/umask=256/", "does not fit in 8 bits"),
        ("cpu_cor/umask=1/", "unknown PMU `cpu_cor`; did you mean `cpu_core`?"),
        ("cycles:x", "unknown modifier `x`"),
        ("{cycles,cs", "lacks a closing `}`"),
        (",", "names no event"),
    ];
    for (text, message) in cases {
        let error = format!("{:#}", parsed(text).unwrap_err());
        assert!(error.contains(message), "{text}: {error}");
    }
}

/// The PMU, the codes and the number of CPUs that each event is opened with.
fn placed(text: &str) -> Vec<(u32, u64, u64, usize)> {
    let groups = place(parsed(text).unwrap(), &machine().1);
    let opened = groups.iter().flat_map(|group| {
        let cpus = group.cpus.as_ref().map_or(0, BTreeSet::len);
        group.events.iter().map(move |it| (it.attr.pmu, it.attr.config, it.attr.config1, cpus))
    });
    opened.collect()
}

#[test]
fn a_listed_event_has_each_pmus_own_code() {
    assert_eq!(placed("mem-stores"), [(10, 0x6d0, 0, 4), (4, 0x2cd, 0, 2)]);
    assert_eq!(placed("mem-stores/config1=7/u"), [(10, 0x6d0, 7, 4), (4, 0x2cd, 7, 2)]);
    assert_eq!(placed("cas_count_read"), [(20, 0x304, 0, 1), (21, 0x305, 0, 1)]);
}

#[test]
fn a_group_that_is_tied_to_one_kind_of_core_has_that_cores_codes() {
    assert_eq!(placed("{mem-loads,mem-stores}"), [(4, 0x1cd, 3, 2), (4, 0x2cd, 0, 2)]);
    assert_eq!(
        placed("{cycles,cpu_atom/config=1/,r3c}"),
        [(0, 10 << 32, 0, 4), (10, 1, 0, 4), (10, 0x3c, 0, 4)]
    );
}
