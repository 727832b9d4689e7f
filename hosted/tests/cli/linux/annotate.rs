//! `annotate` and `--by line` on programs with a planted hot line.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Bench, source};

fn recorded(file: &str) -> Bench {
    let (bench, source) = (Bench::new(), source(file));
    let compiler = if file.ends_with(".c") { "cc -O1 -g" } else { "rustc -O -g" };
    let path = std::env::var("PATH").unwrap();
    bench
        .run(&format!("cp '{}' . && PATH='{path}' {compiler} {file} -o hot", source.display()))
        .ok();
    bench.run("perfmon record -F 4000 -e cpu-clock:u -- ./hot").ok();
    bench
}

/// The line of any listing with the most samples in `column`, and its share.
fn hottest<'a>(annotated: &'a Value, listing: Option<usize>, column: &str) -> (&'a Value, f64) {
    let listings = annotated["listings"].as_array().unwrap();
    let chosen = listing.map_or(&listings[..], |index| &listings[index..=index]);
    let lines = chosen.iter().flat_map(|listing| listing["lines"].as_array().unwrap());
    let line = lines.max_by_key(|line| line[column].as_u64()).unwrap();
    (line, line[column].as_f64().unwrap() / annotated["samples"].as_f64().unwrap())
}

fn ends_with(line: &Value, comment: &str) -> bool {
    line["text"].as_str().unwrap().ends_with(comment)
}

#[test]
fn the_hot_line_is_found_in_c_and_in_inlined_rust() {
    for (file, function) in
        [("hot_line.c", "work"), ("hot_line.rs", "work"), ("hot_line.rs", "mix")]
    {
        let bench = recorded(file);
        let json = bench.run(&format!("perfmon annotate {function} --format json")).ok().json();
        let (line, share) = hottest(&json, None, "self");
        assert!(ends_with(line, "// hot") && share > 0.7, "{json:#}");
        if (file, function) == ("hot_line.rs", "work") {
            assert!(ends_with(hottest(&json, Some(0), "total").0, "// calls"), "{json:#}");
        }
        let by_line = bench.run("perfmon report --by line --top 1").ok().out;
        let place =
            by_line.lines().find_map(|row| row.split(' ').find(|it| it.contains(file))).unwrap();
        assert!(place.ends_with(&format!(":{}", line["line"])) && place.matches('/').count() == 1);
    }
}

#[test]
fn source_that_has_moved_or_changed_is_told_of() {
    let bench = recorded("hot_line.c");
    let ran = bench.run("mkdir moved && mv hot_line.c moved && perfmon annotate work");
    assert!(!ran.ends(0, "--source-map").out.contains("// hot"));
    let ran = bench.run("perfmon annotate work --source-map $(pwd)=moved").ok();
    assert!(ran.out.contains("// hot") && ran.err.is_empty(), "{ran:?}");
    let edit = "sed 's/$/\\r/' moved/hot_line.c > hot_line.c && touch -d tomorrow hot_line.c";
    let ran = bench.run(&format!("{edit} && perfmon annotate work"));
    assert!(ran.ends(0, "is newer than the program").out.contains("// hot\n"));
    bench.run("perfmon annotate wrok").ends(1, "did you mean `work`?");
    bench.run("perfmon annotate work --instructions --objdump nosuch").ends(1, "cannot run nosuch");
}

#[test]
#[ignore = "needs perf"]
fn each_instruction_has_the_samples_that_perf_annotate_gives_it() {
    for (file, symbol) in [("hot_line.c", "work"), ("hot_line.rs", "hot_line::work")] {
        let bench = recorded(file);
        bench.run("perfmon export --to perf -o perf.data").ok();
        let theirs =
            bench.run(&format!("HOME=. perf annotate --stdio -n --no-source -s {symbol}")).ok().out;
        let theirs: BTreeMap<_, u64> = (theirs.lines())
            .filter_map(|line| {
                let mut fields = line.split(':').map(str::trim);
                let samples = fields.next()?.parse().ok().filter(|samples| *samples != 0)?;
                Some((format!("0x{}", fields.next()?), samples))
            })
            .collect();
        for objdump in ["llvm-objdump", "objdump"] {
            let annotate = format!("perfmon annotate work --instructions --objdump {objdump}");
            let json = bench.run(&format!("{annotate} --format json")).ok().json();
            let sampled =
                json["instructions"].as_array().unwrap().iter().filter(|it| it["samples"] != 0);
            let ours: BTreeMap<_, _> = sampled
                .map(|it| {
                    (it["address"].as_str().unwrap().to_owned(), it["samples"].as_u64().unwrap())
                })
                .collect();
            assert_eq!(ours, theirs);
            let lines = json["listings"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|it| it["lines"].as_array().unwrap());
            assert_eq!(
                lines.filter_map(|line| line["self"].as_u64()).sum::<u64>(),
                theirs.values().sum::<u64>()
            );
        }
    }
}
