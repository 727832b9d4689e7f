//! What a benchmark is, as its name says, and what one costs.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use wildmatch::WildMatch;

use crate::text::names::is_like;

pub const EVENT: &str = "event:";
pub const SPAN: &str = "span:";
/// What may follow a span's name and a space.
pub const FIGURES: [&str; 5] = ["total", "p50", "p90", "p99", "max"];
/// The part that stands for all functions too small to have a line.
pub const REST: &str = "[the rest]";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Function,
    Event,
    Span,
}

impl Kind {
    /// Of a name or a pattern.
    pub fn of(name: &str) -> Self {
        match name {
            _ if name.starts_with(EVENT) => Self::Event,
            _ if name.starts_with(SPAN) => Self::Span,
            _ => Self::Function,
        }
    }
}

pub fn unit_of(name: &str) -> &str {
    match Kind::of(name) {
        Kind::Function => "instructions",
        Kind::Event => &name[EVENT.len()..],
        Kind::Span => "ns",
    }
}

/// A span's pattern with no figure means its total.
pub fn pattern(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(!text.is_empty(), "it names no benchmark");
    match text.rsplit_once(' ').map(|(_, figure)| figure) {
        _ if Kind::of(text) != Kind::Span => Ok(text.into()),
        Some(figure) if FIGURES.iter().any(|it| WildMatch::new(figure).matches(it)) => {
            Ok(text.into())
        }
        Some(figure) if figure.strip_prefix('p').is_some_and(|it| it.parse::<f64>().is_ok()) => {
            bail!("a span's figure is one of {}", FIGURES.join(", "))
        }
        _ => Ok(format!("{text} total")),
    }
}

pub fn matches(pattern: &str, name: &str) -> bool {
    match Kind::of(name) {
        _ if pattern == name => true,
        kind if kind != Kind::of(pattern) => false,
        Kind::Function => is_like(name, pattern),
        Kind::Event | Kind::Span => WildMatch::new(pattern).matches(name),
    }
}

/// `name` without what has a meaning in a line of a baseline.
pub fn storable(name: &str) -> String {
    let words: Vec<_> = name.split_whitespace().collect();
    words.join(" ").replace(" |", "|").replace(" #", "#")
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub total: u64,
    /// What each function under it has of that.
    pub parts: BTreeMap<String, u64>,
}

/// By the benchmark's name.
pub type Costs = BTreeMap<String, Cost>;
