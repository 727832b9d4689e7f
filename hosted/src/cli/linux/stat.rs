//! `perfmon stat`.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexMap;
use perfmon_core::Flags;
use serde_json::{Map, json};

use super::workload::{self, Workload};
use crate::formats::perf::attr::{flag, pmu, read};
use crate::linux::events::{Group, Sysfs, parse, place};
use crate::linux::groups::Groups;
use crate::linux::hotplug::{Change, Hotplug};
use crate::linux::open::negotiate;
use crate::linux::probe;
use crate::linux::totals::Readings;
use crate::os::inputs::protect_those_of_command;
use crate::os::output::Destination;
use crate::os::process::Status;
use crate::os::signals::Signals;
use crate::report::derived::ratios;
use crate::report::format::TextOrJson;
use crate::report::table::{Table, share};
use crate::text::{clean, grouped, tell};

const DEFAULT_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults,cycles,\
                              instructions,branches,branch-misses";
/// How often CPUs and processes are checked on.
const CHECK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// Events, in perf's spelling; may be repeated [default: the usual ones that this machine has]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Print the counts of every MS milliseconds; in JSON, as one object on each line
    #[arg(short = 'I', long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    interval_print: Option<u32>,
    /// Where to write the counts; - is standard output. A file that is there becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// How to print the counts
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
    #[command(flatten)]
    workload: workload::Options,
}

fn default_groups(sysfs: &Sysfs, notices: &mut Vec<String>) -> Result<Vec<Group>> {
    let groups = parse(&[DEFAULT_EVENTS.into()], sysfs)?;
    let (absent, present): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| probe::lacks(&group.events[0].attr));
    let names: Vec<_> = absent.iter().map(|group| &*group.events[0].name).collect();
    notices.extend(
        (!names.is_empty()).then(|| format!("this machine cannot count {}", names.join(", "))),
    );
    Ok(if present.is_empty() { absent } else { present })
}

pub fn stat(options: &Options) -> Result<Status> {
    let (sysfs, target, mut notices) = (Sysfs::default(), options.workload.target()?, Vec::new());
    let groups = if options.events.is_empty() {
        default_groups(&sysfs, &mut notices)
    } else {
        parse(&options.events, &sysfs)
    };
    let mut groups = place(groups?, &sysfs);
    for (index, event) in groups.iter_mut().flat_map(|group| group.events.iter_mut().enumerate()) {
        (event.attr.period, event.attr.read_format) = (0, read::TIME_ENABLED | read::TIME_RUNNING);
        event.attr.flags &= !flag::FREQUENCY;
        target.aim(&mut event.attr, index == 0);
    }
    protect_those_of_command(&options.workload.command);
    let destination = Destination::new(&options.output)?;
    // This comes before the events, which may use up every descriptor.
    let signals = Signals::catch()?;
    negotiate(&mut groups, &target, &mut notices)?;
    let hotplug = Hotplug::watch(&target.tasks);
    let mut groups = Groups::open(groups, target, 0, &mut notices)?;
    notices.iter().for_each(tell);

    let began = Instant::now();
    groups.start()?;
    let mut workload = Workload::launch(&options.workload, Stdio::inherit(), &signals)?;
    let mut out = anstream::AutoStream::auto(destination.create()?);
    let interval = options.interval_print.map(|millis| Duration::from_millis(millis.into()));
    let (mut retired, mut printed, mut due) = (Readings::default(), Readings::default(), interval);
    loop {
        let timeout = due.map_or(CHECK, |due| due.saturating_sub(began.elapsed()).min(CHECK));
        let goes_on = workload.wait(std::iter::empty(), timeout)?;
        if goes_on {
            for change in hotplug.follow(&mut groups)? {
                if let Change::Offline(cpu, events) = change {
                    retired.add(Some(cpu), &events)?;
                }
            }
        } else {
            groups.stop();
        }
        let elapsed = began.elapsed();
        if !goes_on || due.is_some_and(|due| elapsed >= due) {
            let readings = retired.with_online(&groups)?;
            print(&rows(&readings.since(&printed), &groups), elapsed, options, &mut out)?;
            (printed, due) = (
                readings,
                interval.map(|interval| interval * (elapsed.div_duration_f64(interval) as u32 + 1)),
            );
        }
        if !goes_on {
            return Ok(workload.status());
        }
    }
}

#[derive(Default)]
struct Row {
    name: String,
    levels: Flags,
    is_time: bool,
    /// Scaled up, where it had a counter for only part of the time.
    count: u64,
    raw: u64,
    enabled: u64,
    running: u64,
}

impl Row {
    fn share_running(&self) -> Option<f64> {
        (self.running < self.enabled).then(|| self.running as f64 / self.enabled as f64)
    }
}

fn rows(readings: &Readings, groups: &Groups) -> Vec<Row> {
    let row = |event: &crate::linux::events::Event| {
        let is_time = event.attr.pmu == pmu::SOFTWARE && event.attr.config <= 1;
        (
            event.key,
            Row {
                name: clean(&event.name),
                levels: event.attr.trace_flags(),
                is_time,
                ..Row::default()
            },
        )
    };
    let mut rows: IndexMap<_, _> = groups.events().map(row).collect();
    for total in readings.totals(groups).values() {
        let row = &mut rows[&total.event];
        (row.count, row.raw) = (row.count + total.estimate(), row.raw + total.count);
        (row.enabled, row.running) = (row.enabled + total.enabled, row.running + total.running);
    }
    rows.into_values().collect()
}

fn print(rows: &[Row], elapsed: Duration, options: &Options, out: &mut dyn Write) -> Result<()> {
    let counts: Vec<_> = rows.iter().map(|row| row.count).collect();
    let ratios = ratios(&rows.iter().map(|row| (&*row.name, row.levels)).collect::<Vec<_>>());
    if options.format == TextOrJson::Json {
        let event = |row: &Row| {
            let running = row.share_running();
            json!({
                "name": row.name,
                "samples": 0,
                "count": row.count,
                "raw": row.raw,
                "estimated": running.is_some(),
                "running": running.unwrap_or(1.0),
            })
        };
        let derived = Map::from_iter(
            ratios.iter().map(|ratio| (ratio.name.clone(), json!(ratio.value(&counts)))),
        );
        let document = json!({
            "seconds": elapsed.as_secs_f64(),
            "events": rows.iter().map(event).collect::<Vec<_>>(),
            "derived": derived,
        });
        return Ok(if options.interval_print.is_some() {
            writeln!(out, "{document}")
        } else {
            writeln!(out, "{document:#}")
        }?);
    }
    let mut table =
        Table::new(["count", &format!("event, after {:.3} s", elapsed.as_secs_f64()), ""], 2);
    for row in rows {
        let note = match row.share_running() {
            Some(0.0) => "never had a counter".into(),
            Some(running) => format!("estimated from {} of the time", share(100.0 * running)),
            None if row.is_time => format!("nanoseconds: {:.1?}", Duration::from_nanos(row.count)),
            None => String::new(),
        };
        table.push([grouped(row.count).to_string(), row.name.clone(), note]);
    }
    ratios
        .iter()
        .for_each(|ratio| table.push([ratio.show(&counts), ratio.name.clone(), String::new()]));
    Ok(table.print(out, 0)?)
}
