//! Reads what the `perfmon` command says of a trace.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::build;
use crate::command::text;

pub fn perfmon() -> Result<Command> {
    Ok(Command::new(build::perfmon()?))
}

/// A JSON report. Asking for something that it does not have panics, and shows the report.
#[derive(Debug, PartialEq)]
pub struct Report(pub Value);

impl Report {
    pub fn of(input: &Path, elf: &Path, flags: &[&str]) -> Result<Self> {
        let mut report = perfmon()?;
        report.args(["report", "--format", "json"]).arg(input).arg("--elf").arg(elf).args(flags);
        Self::parse(&text(&mut report)?)
    }

    pub fn parse(json: &str) -> Result<Self> {
        Ok(Self(serde_json::from_str(json)?))
    }

    pub fn number(&self, key: &str) -> u64 {
        self.0[key].as_u64().unwrap_or_else(|| panic!("no {key} in {:#}", self.0))
    }

    /// A time, which JSON gives in seconds.
    pub fn nanoseconds(&self, key: &str) -> u64 {
        let seconds = self.0[key].as_f64().unwrap_or_else(|| panic!("no {key} in {:#}", self.0));
        (seconds * 1e9).round() as u64
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = Self> + use<> {
        self.0[key]
            .as_array()
            .cloned()
            .unwrap_or_else(|| panic!("no {key} in {:#}", self.0))
            .into_iter()
            .map(Self)
    }

    pub fn name(&self) -> &str {
        self.0["name"].as_str().unwrap_or_default()
    }

    /// The item of the list `key` that is called `name`, perhaps within a module.
    pub fn find(&self, key: &str, name: &str) -> Option<Self> {
        self.list(key)
            .find(|item| item.name() == name || item.name().ends_with(&format!("::{name}")))
    }

    pub fn item(&self, key: &str, name: &str) -> Self {
        self.find(key, name).unwrap_or_else(|| panic!("no {name} among the {key} of {:#}", self.0))
    }

    pub fn count(&self, event: &str) -> u64 {
        self.item("events", event).number("count")
    }

    /// A function's `self` or `total` samples, as a percentage of all.
    pub fn percent(&self, function: &str, column: &str) -> f64 {
        let all: u64 = self.list("functions").map(|row| row.number("self")).sum();
        100.0 * self.find("functions", function).map_or(0, |row| row.number(column)) as f64
            / all as f64
    }
}

/// The records of `input` that are of `kind`, as `perfmon dump` gives them.
pub fn records(input: &Path, kind: &str) -> Result<Vec<Report>> {
    let lines = text(perfmon()?.args(["dump", "--format", "jsonl"]).arg(input))?;
    let all = lines.lines().map(Report::parse).collect::<Result<Vec<_>>>()?;
    Ok(all.into_iter().filter(|record| record.0["type"] == kind).collect())
}

/// Asserts that a figure is within a tolerance of the known one.
#[macro_export]
macro_rules! assert_near {
    ($actual:expr, $expected:expr, $tolerance:expr) => {{
        let (actual, expected, tolerance) = ($actual as f64, $expected as f64, $tolerance as f64);
        assert!(
            (actual - expected).abs() <= tolerance,
            "{} is {actual}, not {expected} ± {tolerance}",
            stringify!($actual)
        );
    }};
}
