//! The lines at the top of a report: what was measured, and how far it can be trusted.

use std::io::{self, Write};

use perfmon_core::Flags;
use perfmon_core::record::{Arch, BufferMode, LossCause};

use super::busy::Busy;
use super::contents::Report;
use super::table::{HEADING, WARNING, share, terminal_columns, text_columns};
use crate::text::{counted, grouped, percent};
use crate::trace::description::Meaning;
use crate::warnings::stack_faults;

const FEW_SAMPLES: u64 = 100;
const LABEL_COLUMNS: usize = 10;

pub fn print(report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut line = |label: &str, text: String, warn: bool| {
        let style = if warn { WARNING } else { anstyle::Style::new() };
        // In a pipe, only a paragraph is folded, so that a script finds a figure beside its label.
        let is_folded = terminal_columns().is_some() || ["Warning", ""].contains(&label);
        let width = if is_folded { text_columns() - LABEL_COLUMNS - 1 } else { usize::MAX };
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        labels.zip(textwrap::wrap(&text, width)).try_for_each(|(label, text)| {
            writeln!(out, "{HEADING}{label:<LABEL_COLUMNS$}{HEADING:#} {style}{text}{style:#}")
        })
    };
    let Report { profile, functions, counts, .. } = report;
    for warning in &report.warnings {
        line("Warning", format!("{}: {}", warning.kind(), warning.text()), true)?;
    }
    line("Source", source(report), false)?;
    for text in report.description.caveats() {
        line("", text, false)?;
    }
    if let Some(duration) = report.duration() {
        let clock =
            if report.description.source.is_exact { ", at 1 ns for each instruction" } else { "" };
        line("Duration", format!("{duration:.1?}{clock}"), false)?;
    }
    if let Some(nanoseconds) = profile.skipped_boot {
        let boot = match report.description.source.is_exact {
            true => counted(nanoseconds, "instruction"),
            false => format!("{:.1?}", std::time::Duration::from_nanos(nanoseconds)),
        };
        line(
            "Left out",
            format!("{boot} of firmware before the kernel; --time 0.. shows all"),
            false,
        )?;
    }
    for (index, text) in events(report).into_iter().enumerate() {
        line(if index == 0 { "Events" } else { "" }, text, false)?;
    }
    if let Some(model) = report.model() {
        line("Model", model, false)?;
    }
    for (index, ratio) in counts.ratios.iter().enumerate() {
        line(
            if index == 0 { "Derived" } else { "" },
            format!("{}: {}", ratio.name, ratio.show(&counts.totals())),
            false,
        )?;
    }
    for (index, (name, read)) in profile.gauges.iter().enumerate().take(8) {
        let text = format!(
            "{name}: {} to {}, last {}, {}",
            read.least,
            read.most,
            read.last,
            counted(read.count, "reading")
        );
        line(if index == 0 { "Values" } else { "" }, text, false)?;
    }
    line("Lost", loss(report), !profile.lost.is_empty())?;
    if let missed @ 1.. = report.missed_ticks() {
        line("Missed", counted(missed, "tick"), false)?;
    }
    if !report.description.source.is_exact {
        line("Throttled", throttling(report), profile.throttles != 0)?;
    }
    if let Some(damage) = &profile.damage {
        line("Damaged", damage.to_string(), true)?;
    }
    if let Some(busy) = Busy::of(report) {
        line("Busy", busy.describe(report), false)?;
    } else if report.description.source.is_embedded
        && functions.all.samples != 0
        && !report.description.tasks.has_idle()
    {
        line("Busy", "not known; a kernel names its idle tasks with declare_idle".into(), false)?;
    }
    if let Some(cause) = report.description.masks_unseen() {
        line("Masked", format!("not known: {cause}"), false)?;
    } else if let Some(event) = report.event.filter(|event| profile.masked(*event).samples != 0) {
        let masked = share(percent(profile.masked(event).weight, profile.tally(event).weight));
        line(
            "Masked",
            format!("{masked} ran with interrupts masked; --masked shows only that"),
            false,
        )?;
    }
    let of_samples = |part| share(percent(part, functions.all.samples));
    if functions.all.samples != 0 {
        let none_named = functions.unnamed == functions.all.samples;
        let hint = match (none_named, report.has_elf) {
            (true, false) => "; give the program with --elf",
            (true, true) => "; is it the right file? If it was relocated, give --load-bias",
            (false, _) => "",
        };
        line("Unnamed", format!("{} of samples{hint}", of_samples(functions.unnamed)), none_named)?;
    }
    if functions.with_stack != 0 {
        let faults = &functions.faults;
        let (cut, missing) = (of_samples(faults.cut()), of_samples(faults.missing_callers));
        let unchecked = if report.has_elf { "" } else { " (--elf lets callers be checked)" };
        let gaps = format!(", {missing} miss a caller{unchecked}");
        let gaps = if report.description.source.is_exact { "" } else { &gaps };
        line("Stacks", format!("{cut} cut short{gaps}"), false)?;
        for fault in stack_faults(faults, report.description) {
            // A share that reads as 0.0% needs no cure.
            if fault.samples * 2000 < functions.all.samples {
                break;
            }
            let text = format!("{} {}: {}", of_samples(fault.samples), fault.what, fault.cure);
            line("", text, false)?;
        }
    }
    if profile.branches != 0 {
        line(
            "Branches",
            format!("{} recorded; --branches shows the hottest", grouped(profile.branches)),
            false,
        )?;
    }
    if profile.markers != 0 {
        line(
            "Markers",
            format!("{}; `perfmon export --to perfetto` shows them", grouped(profile.markers)),
            false,
        )?;
    }
    advice(report).map_or(Ok(()), |text| line("Note", text.into(), true))
}

/// What a newcomer's first trace most often lacks.
fn advice(report: &Report<'_>) -> Option<&'static str> {
    let Report { description, profile, functions, .. } = report;
    let (event, source) = (description.event(report.event?), &description.source);
    match functions.all.samples {
        _ if profile.is_partial && profile.skipped_boot.is_none() => None,
        0 if event.rate != 0 && profile.samples() == 0 && profile.lost.is_empty() => {
            source.no_samples
        }
        0 => None,
        _ if event.flags.contains(Flags::STACK)
            && functions.with_stack == 0
            && source.no_stacks.is_some() =>
        {
            source.no_stacks
        }
        // A warning has the true reason why they are few.
        1..FEW_SAMPLES if report.warnings.is_empty() => source.few_samples,
        _ => None,
    }
}

fn source(report: &Report<'_>) -> String {
    let description = report.description;
    let sources = description.sources.iter().map(|source| Meaning::of(*source).name);
    let mut parts = vec![sources.collect::<Vec<_>>().join(" and ")];
    parts.extend((description.arch != Arch::Unknown).then(|| description.arch.name().into()));
    parts.extend(
        (!report.counts.cpus.is_empty()).then(|| counted(report.counts.cpus.len() as u64, "CPU")),
    );
    parts.extend((description.buffer_mode == BufferMode::Flight).then(|| "flight recorder".into()));
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() { "unknown".into() } else { parts.join(", ") }
}

fn events(report: &Report<'_>) -> Vec<String> {
    let rows = report
        .counts
        .events
        .iter()
        .filter(|event| !report.profile.gauges.contains_key(&event.name));
    let line = |event: &super::counts::EventRow| {
        let mut parts = Vec::new();
        match (event.samples, event.rate) {
            (0, 0) => {}
            (samples, _) if report.description.source.is_exact && samples == event.count => {}
            (samples, 0 | 1) => parts.push(counted(samples, "sample")),
            (samples, rate) => {
                parts.push(format!("{}, one every {}", counted(samples, "sample"), grouped(rate)))
            }
        }
        parts.push(match event.running {
            _ if event.rate_unknown => "rate unknown (--spec gives it)".into(),
            Some(0.0) => "never had a counter".into(),
            Some(running) => format!(
                "about {} (estimated from {} of the time)",
                grouped(event.count),
                share(100.0 * running)
            ),
            None => format!("{} counted", grouped(event.count)),
        });
        format!("{}: {}", event.name, parts.join(", "))
    };
    rows.map(line).collect()
}

fn loss(report: &Report<'_>) -> String {
    let parts = report.profile.lost.iter().map(|(cause, lost)| {
        let amount = match (lost.samples, lost.others) {
            (0, 0) => "an unknown number of samples".into(),
            (samples, 0) => counted(samples, "sample"),
            (0, others) => format!("no samples, but {}", counted(others, "other record")),
            (samples, others) => {
                format!("{} and {}", counted(samples, "sample"), counted(others, "other record"))
            }
        };
        let reason = match cause {
            LossCause::Full if lost.samples == 0 && lost.others != 0 => {
                "a buffer was full or in use"
            }
            LossCause::Full => "a buffer was full",
            LossCause::Overwritten => "overwritten by newer ones",
            _ => "dropped at the source",
        };
        format!("{amount} ({reason})")
    });
    if report.profile.lost.is_empty() {
        "none".into()
    } else {
        parts.collect::<Vec<_>>().join(", ")
    }
}

fn throttling(report: &Report<'_>) -> String {
    let (times, factors) =
        (counted(report.profile.throttles, "time"), &report.profile.throttle_factors);
    match (factors.first(), factors.last()) {
        (Some(0), _) => format!(
            "sampling was throttled {times}, with stretches of no samples; use a longer period"
        ),
        (_, Some(most)) => format!(
            "sampling was throttled {times}, to one sample in {} periods; use a longer period",
            grouped(*most)
        ),
        _ => "no".into(),
    }
}
