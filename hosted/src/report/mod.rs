//! `perfmon report`: a profile as text or JSON.

pub mod annotate;
mod branches;
mod busy;
mod contents;
mod counts;
pub mod derived;
pub mod diff;
mod flat;
pub mod format;
mod json;
mod spans;
mod summary;
pub mod table;
mod task_groups;
mod task_times;
mod tree;

use std::io::Write;

use anyhow::Result;
use contents::Report;
use counts::Counts;
use flat::By;
use format::TextOrJson::{self, Json, Text};
use format::row_limit;
use task_groups::Tasks;
use tree::{Direction, Tree};

use crate::analysis::Analysis;
use crate::profile::latency::Latency;
use crate::profile::{Filter, Functions, Profile};
use crate::symbols::Symbolizer;
use crate::text::tell;
use crate::trace::Damage;
use crate::warnings;

#[derive(clap::Args)]
pub struct Options {
    /// How to print the report
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
    /// What to add samples up by
    #[arg(long, value_enum, default_value = "function", group = "view")]
    by: By,
    /// With --by task, give each task a row of its own
    #[arg(long, requires = "by")]
    each_task: bool,
    /// Show the call tree, from the outermost callers down or from the hottest functions up
    #[arg(
        long,
        value_enum,
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "down",
        group = "view",
    )]
    tree: Option<Direction>,
    /// The same as --tree=up
    #[arg(long, group = "view")]
    callers: bool,
    /// Leave calls under this share out of the tree
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    min_percent: f64,
    /// Show the hottest branches
    #[arg(long, group = "view")]
    branches: bool,
    /// Show how long the kernel's spans took
    #[arg(long, group = "view")]
    spans: bool,
    /// Show this many rows; 0 is all [default: 20 in text, all in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    analysis: Analysis,
}

impl Options {
    fn tree(
        &self,
        report: &Report<'_>,
        symbolizer: &mut Symbolizer<'_>,
    ) -> Option<Vec<tree::Line>> {
        let direction = self.tree.or(self.callers.then_some(Direction::Up))?;
        Some(Tree::new(report, symbolizer, direction).lines(symbolizer, self.min_percent))
    }

    /// What the chosen view needs and did not get.
    fn unmet_need(&self, report: &Report<'_>, symbolizer: &Symbolizer<'_>) -> Option<&'static str> {
        if report.functions.all.samples == 0 {
            None
        } else if (self.tree.is_some() || self.callers) && report.functions.with_stack == 0 {
            Some("the trace has no call stacks; collect with Flags::STACK, or record with -g")
        } else if self.by == By::Line && symbolizer.source_files.is_empty() {
            Some("no line is known; give --elf a file that was built with debug information")
        } else {
            None
        }
    }
}

pub fn report(options: &Options, out: &mut dyn Write) -> Result<Option<Damage>> {
    let mut show = |profile: &Profile,
                    symbolizer: &mut Symbolizer<'_>,
                    event,
                    damage: Option<&Damage>,
                    latency: Option<(&Latency, &Filter<'_>)>| {
        let description = symbolizer.description();
        let (counts, functions) =
            (Counts::new(profile, description), Functions::new(profile, symbolizer, event));
        let has_elf = !options.analysis.symbols.elf.is_empty() || symbolizer.kernel().is_some();
        let warnings = warnings::find(profile, symbolizer, event);
        let report = Report {
            description,
            profile,
            damage,
            event,
            counts,
            functions,
            has_elf,
            warnings,
            latency,
        };
        match options.format {
            Text => print_text(&report, symbolizer, options, out)?,
            Json => print_json(&report, symbolizer, options, out)?,
        }
        options.unmet_need(&report, symbolizer).into_iter().for_each(tell);
        Ok(())
    };
    if options.spans || options.by == By::Task {
        return options.analysis.run_with_latency(|profile, symbolizer, event, damage, latency| {
            show(profile, symbolizer, event, damage, Some(latency))
        });
    }
    let lines = matches!(options.by, By::Line | By::Address);
    options.analysis.run(lines, |profile, symbolizer, event, damage| {
        show(profile, symbolizer, event, damage, None)
    })
}

fn print_text(
    report: &Report<'_>,
    symbolizer: &mut Symbolizer<'_>,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    summary::print(report, out)?;
    let top = row_limit(options.top, options.format);
    if let Some(lines) = options.tree(report, symbolizer) {
        return Ok(tree::print(&lines, &symbolizer.shown_names(), out)?);
    }
    if options.branches {
        let rows = branches::rows(report, symbolizer);
        return Ok(branches::print(&rows, &symbolizer.shown_names(), top, out)?);
    }
    let tasks = if options.each_task { Tasks::Singly } else { Tasks::ByName };
    if let Some((latency, filter)) = report.latency {
        if options.spans {
            return Ok(spans::print(&spans::rows(latency, filter, report.description), top, out)?);
        }
        let times = task_times::rows(latency, filter, report.description, tasks);
        task_times::print(&times, latency, top, out)?;
    }
    let (rows, title, top) = match options.by {
        By::Function if !report.functions.rows.is_empty() => {
            return Ok(report.print_functions(symbolizer, top, out)?);
        }
        // With no PC samples, the counts are the story.
        By::Function | By::Cpu => (report.rows_by_cpu(), "CPU", usize::MAX),
        By::Task => (report.rows_by_task(tasks), "task", top),
        By::Key => (report.rows_by_key(), "key", top),
        By::Module => (report.rows_by_place(symbolizer, By::Module, Text), "module", top),
        by @ (By::Line | By::Address) => (report.rows_by_place(symbolizer, by, Text), "place", top),
    };
    if rows.is_empty() && options.by != By::Function {
        return Ok(writeln!(out, "\nThe trace has no samples with a {title}.")?);
    }
    Ok(if rows.is_empty() { Ok(()) } else { report.print_rows(&rows, title, top, out) }?)
}

fn print_json(
    report: &Report<'_>,
    symbolizer: &mut Symbolizer<'_>,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let top = row_limit(options.top, options.format);
    let mut views = serde_json::Map::new();
    for (by, key) in [(By::Line, "lines"), (By::Address, "addresses"), (By::Module, "modules")] {
        if options.by == by {
            let rows = report.rows_by_place(symbolizer, by, Json);
            views.insert(key.into(), report.rows_json(&rows[..top.min(rows.len())], symbolizer));
        }
    }
    views.extend(
        options.tree(report, symbolizer).map(|lines| ("tree".into(), serde_json::json!(lines))),
    );
    if options.branches {
        let rows = branches::rows(report, symbolizer);
        views.insert("edges".into(), serde_json::json!(rows[..top.min(rows.len())]));
    }
    if options.by == By::Key {
        let rows = report.rows_by_key();
        views.insert("keys".into(), report.rows_json(&rows[..top.min(rows.len())], symbolizer));
    }
    match report.latency {
        Some((latency, filter)) if options.spans => {
            let rows = spans::rows(latency, filter, report.description);
            views.insert("spans".into(), serde_json::json!(rows[..top.min(rows.len())]));
        }
        Some((latency, filter)) => {
            let groups = report.rows_by_task(Tasks::ByName);
            views.insert("task_groups".into(), report.rows_json(&groups, symbolizer));
            let rows = task_times::rows(latency, filter, report.description, Tasks::Singly);
            views.insert("task_times".into(), serde_json::json!(rows));
            views.insert("unwoken".into(), latency.unwoken.into());
        }
        None => {}
    }
    let mut document = report.json(symbolizer, top);
    document.fields.extend(views);
    format::print_json(&document, out)
}
