//! The call tree, from either end.

use std::cmp::Reverse;
use std::io::{self, Write};

use hashbrown::HashMap;
use serde::Serialize;

use super::contents::Report;
use super::table::{Table, share};
use crate::profile::Tally;
use crate::symbols::Symbolizer;
use crate::text::{grouped, percent};

/// Deeper calls get no more indentation, and say their depth.
const MAX_INDENT: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Direction {
    /// Each function is followed by those that it calls
    Down,
    /// Each function is followed by its callers
    Up,
}

#[derive(Default)]
struct Node {
    function: usize,
    total: Tally,
    /// Samples that were taken in the function itself.
    own: Tally,
    children: Vec<usize>,
}

/// The first node is the root, which is no function.
pub struct Tree(Vec<Node>);

#[derive(Serialize)]
pub struct Line {
    depth: usize,
    name: String,
    total: u64,
    #[serde(rename = "self")]
    own: u64,
    #[serde(skip)]
    percentages: [f64; 2],
}

impl Tree {
    pub fn new(report: &Report<'_>, symbolizer: &mut Symbolizer<'_>, direction: Direction) -> Self {
        let (mut nodes, mut children, mut path) =
            (vec![Node::default()], HashMap::new(), Vec::new());
        report.profile.for_each_settled(
            symbolizer,
            report.event,
            |symbolizer, _, entry, callers| {
                symbolizer.functions_of(callers, &mut path);
                let sampled = if direction == Direction::Down { path.len() - 1 } else { 0 };
                if direction == Direction::Down {
                    path.reverse();
                }
                nodes[0].total += entry.tally;
                let mut node = 0;
                for (depth, &function) in path.iter().enumerate() {
                    node = *children.entry((node, function)).or_insert_with(|| {
                        let child = nodes.len();
                        nodes[node].children.push(child);
                        nodes.push(Node { function, ..Node::default() });
                        child
                    });
                    nodes[node].total += entry.tally;
                    nodes[node].own +=
                        if depth == sampled { entry.tally } else { Tally::default() };
                }
            },
        );
        Self(nodes)
    }

    /// Depth first, with the heaviest child first.
    pub fn lines(&self, symbolizer: &Symbolizer<'_>, min_percent: f64) -> Vec<Line> {
        let name = |node: usize| &symbolizer.functions[self.0[node].function].name;
        let of_all = |tally: Tally| percent(tally.weight, self.0[0].total.weight);
        let (mut lines, mut pending) = (Vec::new(), vec![(0, 0)]);
        while let Some((index, depth)) = pending.pop() {
            let Node { total, own, children, .. } = &self.0[index];
            if index != 0 {
                lines.push(Line {
                    depth: depth - 1,
                    name: name(index).clone(),
                    total: total.samples,
                    own: own.samples,
                    percentages: [of_all(*total), of_all(*own)],
                });
            }
            let mut shown: Vec<_> = children
                .iter()
                .copied()
                .filter(|child| of_all(self.0[*child].total) >= min_percent)
                .collect();
            shown.sort_by_key(|child| (self.0[*child].total.weight, Reverse(name(*child))));
            pending.extend(shown.into_iter().map(|child| (child, depth + 1)));
        }
        lines
    }
}

pub fn print(lines: &[Line], out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(["total", "self", "samples", "function"], 1);
    for Line { depth, name, total, percentages: [whole, own], .. } in lines {
        let deeper = if *depth > MAX_INDENT { format!("({depth}) ") } else { String::new() };
        table.push([
            share(*whole),
            share(*own),
            grouped(*total).to_string(),
            format!("{}{deeper}{name}", "  ".repeat(*depth.min(&MAX_INDENT))),
        ]);
    }
    table.print(out, 0)
}
