//! `perfmon list`.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::formats::perf::attr::pmu;
use crate::formats::perf::{Attr, names};
use crate::linux::events::{Sysfs, online_cpus, setting};
use crate::linux::probe;
use crate::linux::recorder;
use crate::os::output::printing;
use crate::report::format::{TextOrJson, print_json};
use crate::report::table::Table;
use crate::text::clean;

#[derive(clap::Args)]
pub struct Options {
    /// Show only events whose name or kind has this in it
    pattern: Option<String>,
    /// How to print the list
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    kind: &'static str,
    aliases: Vec<String>,
}

/// Generic events are listed if the kernel does not say that it lacks them.
fn events(sysfs: &Sysfs) -> Vec<Listed> {
    let generic: Vec<_> = names::generic().collect();
    let mut events = Vec::new();
    for same in generic.chunk_by(|one, other| (one.pmu, one.config) == (other.pmu, other.config)) {
        let names::Generic { name, pmu, config } = same[0].clone();
        let kind = match pmu {
            pmu::HARDWARE => "hardware",
            pmu::CACHE => "cache",
            _ => "software",
        };
        let aliases = same[1..].iter().map(|alias| alias.name.clone()).collect();
        events.extend((!probe::lacks(&Attr::new(pmu, config))).then_some(Listed {
            name,
            kind,
            aliases,
        }));
    }
    let plain = |kind| move |name: String| Listed { name: clean(name), kind, aliases: Vec::new() };
    for pmu in sysfs.pmus() {
        events.extend(
            sysfs.events_of(&pmu).iter().map(|event| format!("{pmu}/{event}/")).map(plain("pmu")),
        );
    }
    events.extend(sysfs.tracepoints().into_iter().map(plain("tracepoint")));
    events
}

pub fn list(options: &Options) -> Result<()> {
    let (sysfs, found) = (Sysfs::default(), recorder::properties());
    let pattern = options.pattern.as_deref().unwrap_or_default().to_lowercase();
    let mut events = events(&sysfs);
    let properties = json!({
        "arch": found.arch.name(),
        "cpus": online_cpus()?.len(),
        "allowed": crate::linux::Controller::is_supported(),
        "hardware_counters": probe::can_count(&Attr::new(pmu::HARDWARE, 0)),
        "last_branch_depth": found.branch_depth,
        "pmus": sysfs.pmus(),
        "paranoid": setting("paranoid"),
        "max_sample_rate": setting("max_sample_rate"),
        "max_stack": setting("max_stack"),
        "tracepoints": events.iter().filter(|event| event.kind == "tracepoint").count(),
    });
    events.retain(|event| {
        event
            .aliases
            .iter()
            .map(|alias| &**alias)
            .chain([&*event.name, event.kind])
            .any(|text| text.to_lowercase().contains(&pattern))
    });
    printing(|out| {
        if options.format == TextOrJson::Json {
            return print_json(&json!({ "properties": properties, "events": events }), out);
        }
        for (name, value) in
            properties.as_object().into_iter().flatten().filter(|_| pattern.is_empty())
        {
            writeln!(
                out,
                "{:<18} {}",
                name.replace('_', " "),
                value.to_string().replace(['"', '[', ']'], "").replace(',', ", ")
            )?;
        }
        let mut table = Table::new(["kind", "event", "also"], 3);
        for event in events.iter().filter(|event| event.kind != "tracepoint" || !pattern.is_empty())
        {
            table.push([event.kind.into(), event.name.clone(), event.aliases.join(", ")]);
        }
        table.print(out, 0)?;
        if pattern.is_empty() {
            writeln!(
                out,
                "\nRaw codes are spelled r01c2 or pmu/event=0xc2,umask=1/. `perfmon list \
                 tracepoint` shows the tracepoints."
            )?;
        }
        Ok(())
    })
}
