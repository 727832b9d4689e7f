//! Columns of text.

use std::io::{self, Write};

use anstyle::Style;

pub const HEADING: Style = Style::new().bold();
pub const WARNING: Style = anstyle::AnsiColor::Yellow.on_default();

/// Figures are set to the right. The last columns hold names, and are set to the left.
pub struct Table {
    rows: Vec<Vec<String>>,
    name_columns: usize,
}

impl Table {
    pub fn new<S: ToString>(heading: impl IntoIterator<Item = S>, name_columns: usize) -> Self {
        Self {
            rows: vec![heading.into_iter().map(|title| title.to_string()).collect()],
            name_columns,
        }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }

    /// Prints a blank line and the table. `omitted` rows were left out of it.
    pub fn print(&self, out: &mut dyn Write, omitted: usize) -> io::Result<()> {
        let columns = self.rows[0].len();
        // One very long name does not push every other row's next column off the screen.
        let width = |column: usize| {
            self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60)
        };
        let widths: Vec<_> = (0..columns).map(width).collect();
        writeln!(out)?;
        for (index, row) in self.rows.iter().enumerate() {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
                if column + self.name_columns < columns {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:<width$}")
                }
            });
            let style = if index == 0 { HEADING } else { Style::new() };
            writeln!(out, "{style}{}{style:#}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        if omitted != 0 {
            writeln!(out, "({omitted} more; --top 0 shows all)")?;
        }
        Ok(())
    }
}

pub fn duration(nanoseconds: u64) -> String {
    format!("{:.1?}", std::time::Duration::from_nanos(nanoseconds))
}

pub fn share(percent: f64) -> String {
    format!("{percent:.1}%")
}
