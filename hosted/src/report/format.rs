//! Text or JSON, and how many rows.

use std::io::{self, Write};

use anyhow::Result;

const FIRST_SCREEN_ROWS: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TextOrJson {
    #[default]
    Text,
    Json,
}

pub fn print_json(value: &impl serde::Serialize, out: &mut dyn Write) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

/// How many rows `--top` asks for.
pub fn row_limit(top: Option<usize>, format: TextOrJson) -> usize {
    match (top, format) {
        (Some(0), _) | (None, TextOrJson::Json) => usize::MAX,
        (top, _) => top.unwrap_or(FIRST_SCREEN_ROWS),
    }
}
