//! The result of a check, for people and for the tools that keep a history.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::verdict::{Change, Row, Verdict};
use crate::report::table::Table;
use crate::text::{counted, grouped};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// For a job's summary or a pull request
    Markdown,
    /// What github-action-benchmark takes as customSmallerIsBetter
    Github,
    /// Bencher's metric format
    Bencher,
}

pub struct Outcome {
    pub rows: Vec<Row>,
    /// Why no benchmark could be judged.
    pub failure: Option<String>,
    /// What in the command makes runs differ.
    pub varies: Vec<String>,
    /// The command that makes these costs the baseline, unless they are.
    pub update: Option<String>,
}

fn signed(before: u64, after: u64) -> String {
    format!("{}{}", if after < before { '-' } else { '+' }, grouped(after.abs_diff(before)))
}

impl Row {
    fn cells(&self) -> [String; 5] {
        let number = |number: Option<u64>| number.map_or("-".into(), |it| grouped(it).to_string());
        let change = match self.baseline.zip(self.value) {
            Some((before, after)) if before == after => "0".into(),
            Some((0, after)) => signed(0, after),
            Some((before, after)) => {
                format!("{:+.2}%", (after as f64 / before as f64 - 1.0) * 100.0)
            }
            None => "-".into(),
        };
        let verdict = match self.verdict {
            Verdict::Failed => "FAILED",
            Verdict::Over => "OVER",
            Verdict::Gain => "gain",
            Verdict::New => "new",
            Verdict::Within => "ok",
        };
        let limit = self.limit.clone().unwrap_or("-".into());
        [number(self.baseline), number(self.value), change, limit, verdict.into()]
    }

    /// What follows its name, if it needs more than a row.
    fn story(&self) -> Option<String> {
        let change = || signed(self.baseline.unwrap_or(0), self.value.unwrap_or(0));
        match self.verdict {
            Verdict::Failed => {
                Some(format!("failed: {}.", self.reason.as_deref().unwrap_or_default()))
            }
            Verdict::Over => Some(format!("is over its limit: {} {}.", change(), self.unit)),
            Verdict::Gain => Some(format!("has gained: {} {}.", change(), self.unit)),
            Verdict::New | Verdict::Within => None,
        }
    }
}

impl Change {
    fn figures(&self) -> String {
        let Self { before, after, .. } = *self;
        format!("({} to {})", grouped(before), grouped(after))
    }
}

/// `text` as code in Markdown, where nothing in it has a meaning. A table needs its bars escaped too.
fn code(text: &str) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let gap = if longest == 0 { "" } else { " " };
    format!("{fence}{gap}{}{gap}{fence}", text.replace(['\n', '\r'], " "))
}

impl Outcome {
    fn count(&self, verdict: Verdict) -> u64 {
        self.rows.iter().filter(|row| row.verdict == verdict).count() as u64
    }

    pub fn has(&self, verdict: Verdict) -> bool {
        self.count(verdict) != 0
    }

    fn headline(&self) -> String {
        let all = counted(self.rows.len() as u64, "benchmark");
        match (self.count(Verdict::Failed), self.count(Verdict::Over)) {
            _ if self.failure.is_some() => "Failed: no benchmark could be judged".into(),
            (0, 0) if self.update.is_none() => format!("The baseline now has {all}"),
            (0, 0) => format!("Passed: {all}, none over its limit"),
            (0, over) => format!("Failed: {over} of {all} over the limit"),
            (failed, _) => format!("Failed: {failed} of {all} could not be judged"),
        }
    }

    /// The command that keeps a gain or a new benchmark, or that accepts a cost.
    fn advice(&self) -> Option<(&'static str, &str)> {
        let purpose = match () {
            _ if self.has(Verdict::Failed) => return None,
            _ if self.has(Verdict::Over) => "If the cost is meant, accept it with",
            _ if self.has(Verdict::Gain) => "Keep the gain with",
            _ if self.has(Verdict::New) => "Add what is new to the baseline with",
            _ => return None,
        };
        Some((purpose, self.update.as_deref()?))
    }

    pub fn print(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        let measured = self.rows.iter().filter_map(|row| Some((row, row.value?)));
        let json = match format {
            Format::Text => return self.print_text(out),
            Format::Markdown => return self.print_markdown(out),
            Format::Json => json!({
                "passed": self.failure.is_none() && !self.has(Verdict::Failed) && !self.has(Verdict::Over),
                "failure": self.failure,
                "varies": self.varies,
                "benchmarks": self.rows,
            }),
            Format::Github => measured
                .map(|(row, value)| json!({ "name": row.name, "unit": row.unit, "value": value }))
                .collect(),
            Format::Bencher => Value::Object(
                measured
                    .map(|(row, value)| {
                        // That is Bencher's own measure of nanoseconds.
                        let measure = if row.unit == "ns" { "latency" } else { &row.unit };
                        (row.name.clone(), json!({ measure: { "value": value } }))
                    })
                    .collect(),
            ),
        };
        writeln!(out, "{json:#}")
    }

    fn print_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}.", self.headline())?;
        if let Some(failure) = &self.failure {
            return writeln!(out, "{failure}");
        }
        let mut table =
            Table::new(["baseline", "now", "change", "limit", "verdict", "benchmark"], 2);
        self.rows
            .iter()
            .for_each(|row| table.push(row.cells().into_iter().chain([row.name.clone()])));
        table.print(out, 0)?;
        for (row, story) in self.rows.iter().filter_map(|row| Some((row, row.story()?))) {
            writeln!(out, "\n{} {story}", row.name)?;
            for change in &row.changes {
                let by = signed(change.before, change.after);
                writeln!(out, "{by:>14}  {} {}", change.function, change.figures())?;
            }
        }
        self.advice()
            .map_or(Ok(()), |(purpose, command)| writeln!(out, "\n{purpose}:\n  {command}"))
    }

    fn print_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "### perfmon check\n\n**{}.**", self.headline())?;
        if let Some(failure) = &self.failure {
            return writeln!(out, "\n{}", code(failure));
        }
        writeln!(
            out,
            "\n| Benchmark | Baseline | Now | Change | Limit | Verdict |\n|---|--:|--:|--:|--:|---|"
        )?;
        for row in &self.rows {
            writeln!(
                out,
                "| {} | {} |",
                code(&row.name).replace('|', "\\|"),
                row.cells().join(" | ")
            )?;
        }
        for (row, story) in self.rows.iter().filter_map(|row| Some((row, row.story()?))) {
            writeln!(
                out,
                "\n{} {}\n",
                code(&row.name),
                story.replace(&row.unit, &code(&row.unit))
            )?;
            for change in &row.changes {
                let by = signed(change.before, change.after);
                writeln!(out, "- {by} in {} {}", code(&change.function), change.figures())?;
            }
        }
        self.varies.iter().try_for_each(|cause| writeln!(out, "\nRuns may differ: {cause}."))?;
        self.advice()
            .map_or(Ok(()), |(purpose, command)| writeln!(out, "\n{purpose} {}.", code(command)))
    }
}
