//! The source of the chosen functions and of what is inlined into them, line by line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use super::sampled::Sampled;
use super::source::Sources;
use crate::profile::Tally;
use crate::report::table::{HEADING, Table, share};
use crate::symbols::Symbolizer;
use crate::text::{grouped, names, percent};

/// So many lines are shown on each side of one that has samples.
const CONTEXT: u32 = 3;
/// In text, an inlined function with less than this share of its own gets no listing.
const MIN_PERCENT: f64 = 1.0;

#[derive(Serialize)]
pub struct Line {
    /// 0 stands for code that the compiler gives no line.
    line: u32,
    text: Option<String>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    self_weight: u64,
    total_weight: u64,
}

/// One function's lines in one file.
#[derive(Serialize)]
pub struct Listing {
    function: String,
    pub file: Option<String>,
    /// It is not one of the chosen functions, but is inlined into one.
    inlined: bool,
    lines: Vec<Line>,
    #[serde(skip)]
    title: String,
}

impl Listing {
    fn weight(&self) -> u64 {
        self.lines.iter().fold(0, |sum, line| line.self_weight.saturating_add(sum))
    }
}

#[derive(Default)]
struct Counts<'a> {
    /// Each line's own samples, and those with what is inlined into it.
    lines: BTreeMap<u32, [Tally; 2]>,
    function: usize,
    program: Option<&'a Path>,
}

/// The chosen functions first, and then the heaviest.
pub fn listings(
    sampled: &Sampled,
    symbolizer: &Symbolizer,
    sources: &mut Sources<'_>,
) -> Vec<Listing> {
    // The instances of a generic function share their source, and their short name.
    let mut counts = BTreeMap::<_, Counts<'_>>::new();
    for (place, (tally, _)) in &sampled.places {
        let mut counted = BTreeSet::new();
        for (depth, frame) in sampled.frames_within(*place, symbolizer).iter().enumerate() {
            let (file, line) = frame.source.unzip();
            let name = names::short(&symbolizer.functions[frame.function].name);
            let key = (!sampled.functions.contains(&frame.function), name, file);
            let program = symbolizer.places[*place].binary.as_ref().map(|(it, _)| &*it.path);
            let new = || Counts { function: frame.function, program, ..Counts::default() };
            let lines = &mut counts.entry(key.clone()).or_insert_with(new).lines;
            let [own, total] = lines.entry(line.unwrap_or(0)).or_default();
            if depth == 0 {
                *own += *tally;
            }
            if counted.insert((key, line)) {
                *total += *tally;
            }
        }
    }
    let paths = symbolizer.shown_paths();
    let mut listings = Vec::new();
    for ((inlined, name, file), Counts { mut lines, function, program }) in counts {
        let title = file.map_or(name.to_string(), |file| format!("{name} in {}", paths[file]));
        let file = file.map(|file| symbolizer.source_files[file].clone());
        let text = file.as_ref().map_or(&[][..], |file| sources.lines(file, program));
        let around =
            |line: &u32| line.saturating_sub(CONTEXT).max(1)..=line.saturating_add(CONTEXT);
        let context: Vec<_> = lines.keys().filter(|line| **line != 0).flat_map(around).collect();
        for line in context.into_iter().filter(|line| *line as usize <= text.len()) {
            lines.entry(line).or_default();
        }
        let line = |(line, [own, total]): (u32, [Tally; 2])| Line {
            line,
            text: text.get((line as usize).wrapping_sub(1)).cloned(),
            own: own.samples,
            total: total.samples,
            self_weight: own.weight,
            total_weight: total.weight,
        };
        let (function, lines) =
            (symbolizer.functions[function].name.clone(), lines.into_iter().map(line).collect());
        listings.push(Listing { function, file, inlined, lines, title });
    }
    listings.sort_by_key(|listing| {
        let heaviest = listing.lines.iter().map(|line| line.total_weight).max();
        (listing.inlined, Reverse((heaviest.filter(|_| !listing.inlined), listing.weight())))
    });
    listings
}

pub fn print(listings: &[Listing], whole: u64, out: &mut dyn Write) -> io::Result<()> {
    let is_shown = |it: &&Listing| !it.inlined || percent(it.weight(), whole) >= MIN_PERCENT;
    for listing in listings.iter().filter(is_shown) {
        let inlined = if listing.inlined { ", inlined" } else { "" };
        write!(out, "\n{HEADING}{}{inlined}{HEADING:#}", listing.title)?;
        let mut table = Table::new(["self", "total", "samples", "line", "source"], 1);
        let mut previous = None;
        for line in &listing.lines {
            if previous.replace(line.line).is_some_and(|it| it != 0 && it + 1 != line.line)
                && line.text.is_some()
            {
                table.push(["", "", "", "...", ""].map(Into::into));
            }
            let unless_none =
                |samples: u64, text: String| if samples == 0 { String::new() } else { text };
            let no_line = (line.line == 0).then(|| "[no line]".into());
            table.push([
                unless_none(line.own, share(percent(line.self_weight, whole))),
                unless_none(line.total, share(percent(line.total_weight, whole))),
                unless_none(line.own, grouped(line.own).to_string()),
                unless_none(line.line.into(), line.line.to_string()),
                no_line.or(line.text.clone()).unwrap_or_default(),
            ]);
        }
        table.print(out, 0)?;
    }
    let hidden = listings.iter().filter(|it| !is_shown(it));
    match hidden.fold(0, |sum, listing| listing.weight().saturating_add(sum)) {
        0 => Ok(()),
        weight => writeln!(
            out,
            "\n({} is in smaller inlined functions; --format json lists all)",
            share(percent(weight, whole))
        ),
    }
}
