//! How busy the CPUs were.

use std::collections::BTreeMap;

use perfmon_core::EventId;

use super::contents::Report;
use super::table::share;
use crate::profile::is_asked_for;
use crate::text::percent;

/// With more CPUs than this, only the range of their shares is given.
const LISTED_CPUS: usize = 4;

/// The weight of a CPU's samples, and of those of them that found nothing to do.
#[derive(Clone, Copy, Default)]
struct Load {
    all: u64,
    idle: u64,
}

impl Load {
    fn add(&mut self, all: u64, idle: u64) {
        (self.all, self.idle) = (self.all.saturating_add(all), self.idle.saturating_add(idle));
    }

    fn percent(self) -> f64 {
        100.0 - percent(self.idle, self.all)
    }
}

/// Of the chosen CPUs and time, whatever else the filter leaves out.
pub struct Busy {
    event: EventId,
    cpus: BTreeMap<u32, Load>,
    sum: Load,
}

impl Busy {
    /// `None` if the trace cannot tell idle time from work.
    pub fn of(report: &Report<'_>) -> Option<Self> {
        let Report { profile, description, .. } = report;
        let event = report.event.filter(|event| !is_asked_for(*event))?;
        let (mut cpus, mut sum) = (BTreeMap::<_, Load>::new(), Load::default());
        let cells = profile.cells.iter().chain(&profile.left_out);
        for ((_, cpu), cell) in
            cells.filter(|((id, _), cell)| *id == event && cell.tally.samples != 0)
        {
            sum.add(cell.tally.weight, cell.idle.weight);
            cpu.inspect(|cpu| {
                cpus.entry(*cpu).or_default().add(cell.tally.weight, cell.idle.weight)
            });
        }
        let can_tell =
            sum.idle != 0 || description.source.weighs_time || description.tasks.has_idle();
        (can_tell && sum.all != 0).then_some(Self { event, cpus, sum })
    }

    pub fn fraction(&self) -> f64 {
        self.sum.percent() / 100.0
    }

    pub fn describe(&self, report: &Report<'_>) -> String {
        let description = report.description;
        let name = &description.event(self.event).name;
        // A CPU that sleeps counts no cycles, so no other event's share is one of time.
        let is_time = self.event == EventId::TIMER
            || description.source.weighs_time
            || name.contains("-clock");
        let mut text =
            format!("{} of {}", share(self.sum.percent()), if is_time { "the time" } else { name });
        let shares = self.cpus.values().map(|load| load.percent());
        if self.cpus.len() > LISTED_CPUS {
            let (least, most) = (shares.clone().fold(100.0, f64::min), shares.fold(0.0, f64::max));
            text += &format!(" ({least:.0}% to {most:.0}% by CPU)");
        } else if self.cpus.len() > 1 {
            let shares: Vec<_> = shares.map(|share| format!("{share:.0}%")).collect();
            text += &format!(" (by CPU: {})", shares.join(", "));
        }
        if report.idle().samples != 0 {
            text += "; --no-idle leaves out the rest";
        }
        text
    }
}
