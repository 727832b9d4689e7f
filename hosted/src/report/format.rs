//! Text or JSON, and how many rows.

use std::io::{self, Write};

use anyhow::Result;
use serde::{Serialize, Serializer};

const FIRST_SCREEN_ROWS: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TextOrJson {
    #[default]
    Text,
    Json,
}

pub fn print_json(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

/// Serializes nanoseconds as seconds, which is the unit of every time in JSON.
pub fn seconds<S: Serializer>(
    nanoseconds: &(impl Into<Option<u64>> + Copy),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    (*nanoseconds).into().map(|time| time as f64 / 1e9).serialize(serializer)
}

/// How many rows `--top` asks for.
pub fn row_limit(top: Option<usize>, format: TextOrJson) -> usize {
    match (top, format) {
        (Some(0), _) | (None, TextOrJson::Json) => usize::MAX,
        (top, _) => top.unwrap_or(FIRST_SCREEN_ROWS),
    }
}
