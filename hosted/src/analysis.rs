//! From a command's arguments to a profile: the steps that reports and exports share.

use std::path::PathBuf;

use anyhow::Result;
use perfmon_core::EventId;
use perfmon_core::record::{Data, Privilege};

use crate::formats::perf::file::{PerfData, UNREAD};
use crate::input::{Choices, Trace};
use crate::profile::latency::Latency;
use crate::profile::timing::Timing;
use crate::profile::{Filter, Profile, filter};
use crate::symbols::{self, Symbolizer};
use crate::text::tell;
use crate::trace::description::Description;
use crate::trace::{Damage, Pass};
use crate::warnings;

const MAX_NOTICES: usize = 6;
/// This many samples are enough to tell which file is the kernel.
const PROBED_SAMPLES: usize = 1000;

#[derive(Clone, clap::Args)]
pub struct Input {
    /// A .perfmon trace, console log, memory dump, perf.data, gator .apc, or Fuchsia .cpuperf or
    /// .cpsession; - is standard input
    #[arg(value_name = "INPUT", help_heading = None::<&str>)]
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
        self.with_symbols(lines, |trace, symbolizer| {
            let (profile, event, damage) = self.profile(trace, symbolizer)?;
            show(&profile, symbolizer, event, damage.as_ref())?;
            Ok(damage)
        })
    }

    /// For exports that make no profile: calls `write`, and then tells the warnings.
    pub fn export_records<T>(
        &self,
        write: impl FnOnce(&mut Trace, &mut Symbolizer<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with_symbols(false, |trace, symbolizer| {
            let (result, description) = (write(trace, symbolizer)?, symbolizer.description());
            if !description.is_from_linux()
                || description.attributes.contains_key(UNREAD)
                || self.filter.masked
            {
                let (profile, event, _) = self.profile(trace, symbolizer)?;
                warnings::find(&profile, symbolizer, event).iter().for_each(tell);
            }
            Ok(result)
        })
    }

    /// Like [`run`](Self::run), for views of spans and waits.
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
        self.with_symbols(false, |trace, symbolizer| {
            let description = symbolizer.description();
            let latency = Latency::read(trace, description)?;
            let filter = Filter::new(&self.filter, description, trace)?;
            let (profile, event, damage) = self.profile(trace, symbolizer)?;
            show(&profile, symbolizer, event, damage.as_ref(), (&latency, &filter))?;
            Ok(damage)
        })
    }

    fn profile(
        &self,
        trace: &mut Trace,
        symbolizer: &mut Symbolizer<'_>,
    ) -> Result<(Profile, Option<EventId>, Option<Damage>)> {
        let description = symbolizer.description();
        let (profile, damage) = Profile::read(trace, symbolizer, &self.filter)?;
        if self.filter.masked && profile.samples() == 0 {
            tell(why_none_is_masked(&profile, description));
        }
        let event = profile.choose_event(description, self.filter.event.as_deref());
        Ok((profile, event, damage))
    }

    fn with_symbols<T>(
        &self,
        lines: bool,
        read: impl FnOnce(&mut Trace, &mut Symbolizer<'_>) -> Result<T>,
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
        let result = read(&mut trace, &mut symbolizer)?;
        tell_some(symbolizer.take_notices());
        Ok(result)
    }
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

fn why_none_is_masked(profile: &Profile, description: &Description) -> &'static str {
    if description.is_from_emulator() {
        "no sample found interrupts masked"
    } else if !Timing::applies_to(description) {
        "no sample is marked as masked: only a kernel that embeds perfmon records that"
    } else if profile.timing.masked != 0 {
        "no sample is marked as masked among those that the other filters let through"
    } else {
        "no sample is marked as masked. Either the source's interrupt is masked with the others \
         and cannot see such code, or the handler does not call Context::masked, or the kernel \
         hardly masks interrupts (docs/troubleshooting.md)"
    }
}

fn tell_some(notices: Vec<String>) {
    notices.iter().take(MAX_NOTICES).for_each(tell);
    if notices.len() > MAX_NOTICES {
        tell(format_args!("and {} more of the kind", notices.len() - MAX_NOTICES));
    }
}
