//! Short names, tables that fit, and the flame graph's colours.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::made_up::{MadeUp, small_kernel};
use crate::support::{Ran, command, perfmon, report};

/// `main` calls two instances of `fold`, which differ deep inside, through 30 levels of `walk`.
fn generic(folder: &Path) -> (PathBuf, [String; 2]) {
    let fold = |item: &str| {
        let nested = "core::iter::adapters::map::Map<".repeat(40) + item + &">".repeat(40);
        format!("<{nested} as core::iter::Iterator>::fold")
    };
    let folds = [fold("kernel::fs::Inode"), fold("kernel::mm::Frame")];
    let walk = format!("kernel::vm::{}walk", "very_".repeat(30));
    let names = ["kernel::main", &walk, &folds[0], &folds[1]];
    let mut trace = MadeUp::new(&names.map(str::as_bytes));
    for fold in [3, 4] {
        trace.samples(100, 0, 1, 1, &[&[fold][..], &[2; 30], &[1]].concat());
    }
    (trace.save(folder, "generic"), folds)
}

#[test]
fn people_get_short_names_and_programs_get_full_ones() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, [full, _]) = generic(folder.path());
    let output = |line: &str| perfmon(line, &[&trace, &trace]).ok().out;
    for line in ["report {}", "report {} --tree", "report {} --by line", "diff {} {}"] {
        let text = output(line);
        assert!(
            text.contains("Map::fold (Inode)\n") && text.contains("Map::fold (Frame)\n"),
            "{text}"
        );
        assert!(output(&format!("{line} --full-names")).contains(&full), "{line}");
    }
    assert_eq!(report(&trace)["functions"][0]["name"], full);
    assert!(output("export {} --to folded -o -").contains(&full));
    let svg = output("export {} --to svg -o -");
    assert!(svg.contains(">Map::fold (Inode)</text>"));
    assert!(svg.contains(&format!("<title>{} (100 samples", quick_xml::escape::escape(&full))));

    for (name, samples) in [("Map::fold (Frame)", 100), (&full, 100), ("fold", 200)] {
        let focused =
            Ran::of(command().args(["report", "--format=json", "--focus", name]).arg(&trace));
        assert_eq!(focused.ok().json()["samples"], samples);
    }
}

#[test]
fn every_view_fits_the_terminal_and_drops_no_part_of_a_name() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, _) = generic(folder.path());
    let views =
        ["report", "report --tree", "report --callers", "report --by address", "report --branches"];
    for view in views.into_iter().chain(["report --full-names", "diff generic"]) {
        let letters = [100, 80, 10_000].map(|columns| {
            let mut command = command();
            command.args(view.split(' ')).arg(&trace).current_dir(folder.path());
            let text = Ran::of(command.env("COLUMNS", columns.to_string())).ok().out;
            assert!(text.lines().all(|line| line.chars().count() <= columns), "{text}");
            text.chars().filter(char::is_ascii_alphabetic).count()
        });
        assert_eq!(letters, [letters[2]; 3], "{view}");
    }
}

/// The fill of the box or the legend's square that comes last before `text`.
pub fn fill_before<'a>(svg: &'a str, text: &str) -> &'a str {
    let before = svg.split_once(text).unwrap_or_else(|| panic!("no {text}")).0;
    before.rsplit_once("fill=\"").unwrap().1.split('"').next().unwrap()
}

#[test]
fn a_flame_graph_colours_kernel_user_and_masked_code_as_its_legend_says() {
    let folder = tempfile::tempdir().unwrap();
    let svg = perfmon("export {} --to svg -o -", &[&small_kernel(folder.path())]).ok().out;
    let fills = [
        ("read", "kernel"),
        ("0x4000", "user"),
        ("lock", "interrupts masked"),
        ("fork", "kernel, partly masked"),
        ("make", "task, or not known"),
    ]
    .map(|(function, meaning)| {
        let [fill, legend] =
            [function, meaning].map(|it| fill_before(&svg, &format!(">{it}</text>")));
        assert_eq!(fill, legend, "{function}");
        fill
    });
    assert_eq!(BTreeSet::from(fills).len(), 5);
    assert!(svg.contains("fork (30 samples, 30.00%)\n33.3% of it ran with interrupts masked"));
}
