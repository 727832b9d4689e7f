//! Refuses a filter that matches nothing, and says what would match.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use perfmon_core::record::{Data, Privilege};

use super::filter::Filter;
use crate::input::Trace;
use crate::symbols::Symbolizer;
use crate::text::{counted, suggestions};
use crate::trace::Pass;
use crate::trace::description::{Description, Moment, Task};

/// What a trace holds, whatever the filter. The counts are of samples.
#[derive(Default)]
pub struct Survey {
    cpus: BTreeSet<u32>,
    tasks: HashMap<Task, u64>,
    last_time: u64,
    samples: u64,
    masked: u64,
    in_kernel: u64,
    in_user: u64,
    passing: u64,
}

impl Survey {
    /// Fails if any one part of `filter` matches nothing.
    pub fn of(
        filter: &Filter<'_>,
        symbolizer: &mut Symbolizer<'_>,
        trace: &mut Trace,
    ) -> Result<Self> {
        let (mut survey, description) = (Self::default(), symbolizer.description());
        if filter.options.cpu.is_none() && !filter.options.splits_cpus() {
            return Ok(survey);
        }
        trace.read(Pass::Data, &mut |record| {
            survey.cpus.extend(record.cpu);
            survey.last_time = survey.last_time.max(record.time);
            let mut note_task = |number, samples| {
                let task = description.tasks.at(number, Moment::of(record));
                *survey.tasks.entry(task).or_default() += samples;
            };
            match &record.data {
                Data::Sample(sample) => {
                    note_task(sample.task, 1);
                    survey.samples += 1;
                    survey.masked += u64::from(sample.masked);
                    survey.in_kernel += u64::from(sample.privilege == Privilege::Kernel);
                    survey.in_user += u64::from(sample.privilege == Privilege::User);
                    // One is enough, and a stack takes time to look through.
                    survey.passing +=
                        u64::from(survey.passing == 0 && filter.keeps(record, symbolizer));
                }
                Data::TaskCount(count) => note_task(count.task, 0),
                Data::Switch(switch) => {
                    [switch.from, switch.to].into_iter().for_each(|it| note_task(it, 0))
                }
                _ => {}
            }
            Ok(())
        })?;
        survey.check(filter, description)?;
        Ok(survey)
    }

    fn check(&self, filter: &Filter<'_>, description: &Description) -> Result<()> {
        let options = filter.options;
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
    pub fn require_samples(&self) -> Result<()> {
        ensure!(
            self.samples == 0 || self.passing != 0,
            "none of the trace's {} passes the filters; leave one out, or see `report --by task` \
             and `--by cpu` for what ran where",
            counted(self.samples, "sample")
        );
        Ok(())
    }
}
