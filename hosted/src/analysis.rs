//! From a command's arguments to a profile: the steps that reports and exports share.

use std::path::PathBuf;

use anyhow::Result;
use perfmon_core::EventId;
use perfmon_core::record::{Data, Privilege};

use crate::formats::perf::file::{PerfData, UNREAD};
use crate::input::{Choices, Trace};
use crate::profile::latency::Latency;
use crate::profile::{Filter, Profile, Survey, filter};
use crate::symbols::{self, Symbolizer};
use crate::text::tell;
use crate::trace::{Damage, Pass};
use crate::warnings;

const MAX_NOTICES: usize = 6;
/// This many samples are enough to tell which file is the kernel.
const PROBED_SAMPLES: usize = 1000;

#[derive(Clone, clap::Args)]
pub struct Input {
    /// A .perfmon trace, console log, memory dump, perf.data, gator .apc, or Fuchsia .cpuperf or
    /// .cpsession; - is standard input
    #[arg(value_name = "INPUT", default_value = "trace.perfmon", help_heading = None::<&str>)]
    pub path: PathBuf,
    #[command(flatten)]
    pub choices: Choices,
}

impl Input {
    pub fn open(&self) -> Result<Trace> {
        let mut trace = Trace::open_with(&self.path, &self.choices)?;
        tell_some(std::mem::take(&mut trace.notices));
        Ok(trace)
    }
}

#[derive(Clone, clap::Args)]
pub struct Analysis {
    #[command(flatten)]
    pub symbols: symbols::Options,
    #[command(flatten)]
    pub filter: filter::Options,
    #[command(flatten)]
    pub input: Input,
}

impl Analysis {
    /// Reads the trace and calls `show` with its profile, the chosen event and any damage.
    pub fn run(
        &self,
        lines: bool,
        show: impl FnOnce(&Profile, &mut Symbolizer<'_>, Option<EventId>, Option<&Damage>) -> Result<()>,
    ) -> Result<Option<Damage>> {
        self.with_filter(lines, |trace, symbolizer, filter, survey| {
            survey.require_samples()?;
            let (profile, event, damage) = profile(trace, symbolizer, filter)?;
            show(&profile, symbolizer, event, damage.as_ref())?;
            Ok(damage)
        })
    }

    /// For exports that make no profile: calls `write`, and then tells the warnings.
    pub fn export_records<T>(
        &self,
        write: impl FnOnce(&mut Trace, &mut Symbolizer<'_>, &Filter<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with_filter(false, |trace, symbolizer, filter, survey| {
            survey.require_samples()?;
            let (result, description) =
                (write(trace, symbolizer, filter)?, symbolizer.description());
            if !description.source.is_linux || description.attributes.contains_key(UNREAD) {
                let (profile, event, _) = profile(trace, symbolizer, filter)?;
                warnings::find(&profile, symbolizer, event).iter().for_each(tell);
            }
            Ok(result)
        })
    }

    /// Like [`run`](Self::run), for views of spans and waits, which need no samples.
    pub fn run_with_latency(
        &self,
        show: impl FnOnce(
            &Profile,
            &mut Symbolizer<'_>,
            Option<EventId>,
            Option<&Damage>,
            (&Latency, &Filter<'_>),
        ) -> Result<()>,
    ) -> Result<Option<Damage>> {
        self.with_filter(false, |trace, symbolizer, filter, _| {
            let latency = Latency::read(trace, symbolizer.description())?;
            let is_shown = !latency.spans.is_empty() || !latency.stretches.is_empty();
            if is_shown && self.filter.takes_samples_only() {
                tell("--kernel, --user, --masked, --focus and --ignore narrow samples, not times");
            }
            let (profile, event, damage) = profile(trace, symbolizer, filter)?;
            show(&profile, symbolizer, event, damage.as_ref(), (&latency, filter))?;
            Ok(damage)
        })
    }

    fn with_filter<T>(
        &self,
        lines: bool,
        read: impl FnOnce(&mut Trace, &mut Symbolizer<'_>, &Filter<'_>, &Survey) -> Result<T>,
    ) -> Result<T> {
        let mut trace = self.input.open()?;
        let owned;
        let description = match (trace.description()?, trace.source_mut::<PerfData>()) {
            (description, Some(source)) if source.needs_unwinder() => {
                // The trace's reader keeps its own symbolizer, and so this, until the command ends.
                let description: &'static _ = Box::leak(Box::new(description));
                let no_pcs = || Ok(symbols::Pcs::default());
                source.set_unwinder(Box::new(Symbolizer::new(
                    description,
                    &self.symbols,
                    false,
                    no_pcs,
                )?));
                description
            }
            (description, _) => {
                owned = description;
                &owned
            }
        };
        let mut symbolizer =
            Symbolizer::new(description, &self.symbols, lines, || first_pcs(&mut trace))?;
        let result = Filter::new(&self.filter, &mut symbolizer, &mut trace).and_then(|filter| {
            let survey = Survey::of(&filter, &mut symbolizer, &mut trace)?;
            read(&mut trace, &mut symbolizer, &filter, &survey)
        });
        // A missing file may be why a function was not found.
        tell_some(symbolizer.take_notices());
        result
    }
}

fn profile(
    trace: &mut Trace,
    symbolizer: &mut Symbolizer<'_>,
    filter: &Filter<'_>,
) -> Result<(Profile, Option<EventId>, Option<Damage>)> {
    let (profile, damage) = Profile::read(trace, symbolizer, filter)?;
    let event = profile.choose_event(symbolizer.description(), filter.options.event.as_deref());
    Ok((profile, event, damage))
}

/// Where the first samples of the kernel, and of user code, were taken.
fn first_pcs(trace: &mut Trace) -> Result<symbols::Pcs> {
    let mut pcs = symbols::Pcs::default();
    let read = trace.read(Pass::Data, &mut |record| {
        if let Data::Sample(sample) = &record.data {
            let is_user = sample.privilege == Privilege::User;
            let list = if is_user { &mut pcs.user } else { &mut pcs.kernel };
            list.extend(sample.pc.filter(|_| list.len() < PROBED_SAMPLES));
        }
        // An error is the one way to end a pass early.
        anyhow::ensure!(pcs.kernel.len() < PROBED_SAMPLES, "enough");
        Ok(())
    });
    if pcs.kernel.len() < PROBED_SAMPLES {
        read?;
    }
    Ok(pcs)
}

fn tell_some(notices: Vec<String>) {
    notices.iter().take(MAX_NOTICES).for_each(tell);
    if notices.len() > MAX_NOTICES {
        tell(format_args!("and {} more of the kind", notices.len() - MAX_NOTICES));
    }
}
