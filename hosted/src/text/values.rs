//! Reads numbers, lists and times, as flags and text files spell them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

const MAX_CPU: u32 = 65_534;

pub fn seconds(text: &str) -> Result<Duration> {
    let number: f64 = text
        .trim()
        .trim_end_matches(['s', 'S'])
        .parse()
        .context("expected seconds, as in 2 or 0.5")?;
    Ok(Duration::try_from_secs_f64(number)?)
}

pub fn percentage(text: &str) -> Result<f64> {
    let number = text.trim().trim_end_matches('%').parse().ok().filter(|number| *number >= 0.0);
    number.context("expected a percentage, as in 5 or 0.5")
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Result<u64> {
    let digits = text.trim().to_ascii_lowercase().replace('_', "");
    let parsed = digits
        .strip_prefix("0x")
        .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    parsed.with_context(|| format!("`{text}` is not a number such as 4096 or 0x1000"))
}

/// A number that may be negative, wrapping.
pub fn offset(text: &str) -> Result<u64> {
    text.strip_prefix('-').map_or_else(|| number(text), |size| Ok(number(size)?.wrapping_neg()))
}

/// Linux's form: `0,2-3`.
pub fn cpu_list(text: &str) -> Result<BTreeSet<u32>> {
    let mut cpus = BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let [first, last] = [first, last]
            .map(|end| end.trim().parse::<u32>().context("expected CPUs, as in 0,2-3"));
        let (first, last) = (first?, last?);
        ensure!(first <= last && last <= MAX_CPU, "`{part}` is not a range within 0-{MAX_CPU}");
        cpus.extend(first..=last);
    }
    Ok(cpus)
}

/// In nanoseconds. perf's comma serves as well as the dots.
pub fn time_range(text: &str) -> Result<Range<u64>> {
    let (from, to) = text
        .split_once("..")
        .or(text.split_once(','))
        .context("expected FROM..TO in seconds, as in 0.5..2")?;
    let end = |text: &str, open| match text.trim() {
        "" => Ok(open),
        text => seconds(text).map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX)),
    };
    let range = end(from, 0)?..end(to, u64::MAX)?;
    ensure!(!range.is_empty(), "the range ends before it begins");
    Ok(range)
}
