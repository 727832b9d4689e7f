//! A first look at a trace. It refuses a filter that matches nothing, and says what would match.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use perfmon_core::record::{Data, Privilege, Record};

use super::Tally;
use super::aggregate::Profile;
use super::filter::Filter;
use crate::input::Trace;
use crate::symbols::Pcs;
use crate::text::{counted, suggestions};
use crate::trace::Pass;
use crate::trace::description::{Description, Moment, Task};

/// This many samples are enough to tell which file is the kernel.
const PROBED_SAMPLES: usize = 1000;

/// What a trace holds, whatever the filter. The counts are of samples.
#[derive(Default)]
pub struct Survey {
    pub first_sample: Option<u64>,
    pcs: [Spread; 2],
    cpus: BTreeSet<u32>,
    tasks: HashMap<Task, u64>,
    last_time: u64,
    samples: u64,
    masked: u64,
    in_kernel: u64,
    in_user: u64,
}

/// Addresses from all over a trace, whose first ones may all be the firmware's.
#[derive(Default)]
struct Spread {
    kept: Vec<u64>,
    seen: u64,
    halvings: u32,
}

impl Spread {
    fn add(&mut self, pc: u64) {
        if self.seen.trailing_zeros() >= self.halvings {
            self.kept.push(pc);
        }
        self.seen += 1;
        if self.kept.len() == 2 * PROBED_SAMPLES {
            self.kept = self.kept.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
    }
}

impl Survey {
    pub fn read(trace: &mut Trace, description: &Description) -> Result<Self> {
        let mut survey = Self::default();
        trace.read(Pass::Data, &mut |record| {
            survey.add(record, description);
            Ok(())
        })?;
        Ok(survey)
    }

    fn add(&mut self, record: &Record<'_>, description: &Description) {
        self.cpus.extend(record.cpu);
        self.last_time = self.last_time.max(record.time);
        let mut note_task = |number: Option<u64>, samples| {
            if number.is_some() {
                let task = description.tasks.at(number, Moment::of(record));
                *self.tasks.entry(task).or_default() += samples;
            }
        };
        match &record.data {
            Data::Sample(sample) => {
                let is_user = sample.privilege == Privilege::User;
                let samples = Tally::of(sample, description).samples;
                note_task(sample.task, 1);
                for (sum, counts) in [
                    (&mut self.samples, true),
                    (&mut self.masked, sample.masked),
                    (&mut self.in_kernel, sample.privilege == Privilege::Kernel),
                    (&mut self.in_user, is_user),
                ] {
                    *sum = sum.saturating_add(if counts { samples } else { 0 });
                }
                self.first_sample = Some(record.time.min(self.first_sample.unwrap_or(u64::MAX)));
                if let Some(pc) = sample.pc {
                    self.pcs[usize::from(is_user)].add(pc);
                }
            }
            Data::TaskCount(count) => note_task(count.task, 0),
            Data::Switch(switch) => {
                [switch.from, switch.to].into_iter().for_each(|it| note_task(it, 0))
            }
            _ => {}
        }
    }

    pub fn pcs(&self) -> Pcs {
        let [kernel, user] = self.pcs.each_ref().map(|spread| spread.kept.clone());
        Pcs { kernel, user }
    }

    /// Fails if any one part of `filter` matches nothing.
    pub fn check(&self, filter: &Filter, description: &Description) -> Result<()> {
        let options = &filter.options;
        ensure!(
            options.cpu.as_ref().is_none_or(|cpus| !cpus.is_disjoint(&self.cpus)),
            "the trace has no such CPU; {}",
            match (self.cpus.first(), self.cpus.last()) {
                (Some(first), Some(last)) => format!("it has CPUs from {first} to {last}"),
                _ => "it does not say which CPUs ran".into(),
            }
        );
        let length = filter.since_start(self.last_time);
        ensure!(
            options.time.as_ref().is_none_or(|time| time.start <= length),
            "the trace ends after {:.6} s, before --time begins",
            length as f64 / 1e9
        );
        options.task.iter().try_for_each(|wanted| self.check_task(wanted, description))?;
        let of_all = counted(self.samples, "sample");
        ensure!(
            !options.kernel || self.in_kernel != 0,
            "no sample was taken in the kernel; of {of_all}, {} were in user code",
            self.in_user
        );
        ensure!(
            !options.user || self.in_user != 0,
            "no sample was taken in user code; of {of_all}, {} were in the kernel",
            self.in_kernel
        );
        ensure!(!options.masked || self.masked != 0, description.source.none_masked);
        Ok(())
    }

    fn check_task(&self, wanted: &str, description: &Description) -> Result<()> {
        let mut known = HashMap::<String, u64>::new();
        for (task, samples) in &self.tasks {
            let Some(number) = task.number else { continue };
            if wanted.parse() == Ok(number) {
                return Ok(());
            }
            let name = task.name.map_or(number.to_string(), |name| description.name(name).into());
            *known.entry(name).or_default() += samples;
        }
        ensure!(!known.is_empty(), "the trace has no tasks; a kernel gives them with switch_task");
        ensure!(
            known.contains_key(wanted),
            "the trace has no task `{wanted}`{}",
            suggestions(wanted, known.iter().map(|(name, samples)| (&**name, *samples)))
        );
        Ok(())
    }

    /// Fails if the trace has samples, and the filter's parts together let none through.
    pub fn require_samples(&self, profile: &Profile, filter: &Filter) -> Result<()> {
        let mut sampled = profile.cells.iter().filter(|(_, cell)| cell.tally.samples != 0);
        ensure!(
            self.samples == 0 || sampled.any(|((event, _), _)| filter.accepts_event(*event)),
            "none of the trace's {} passes the filters; leave one out, or see `report --by task` \
             and `--by cpu` for what ran where",
            counted(self.samples, "sample")
        );
        Ok(())
    }
}
