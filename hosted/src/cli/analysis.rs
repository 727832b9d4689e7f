//! The arguments that every command which reads a trace shares.

use std::path::PathBuf;

use anyhow::Result;
use perfmon_core::EventId;

use crate::input::{Choices, Damage, Trace};
use crate::profile::{Profile, filter};
use crate::symbols::{self, Symbolizer};
use crate::text::tell;

const MAX_NOTICES: usize = 6;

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
            let (profile, damage) = Profile::read(trace, symbolizer.description(), &self.filter)?;
            let event =
                profile.choose_event(symbolizer.description(), self.filter.event.as_deref());
            show(&profile, symbolizer, event, damage.as_ref())?;
            Ok(damage)
        })
    }

    pub fn with_symbols<T>(
        &self,
        lines: bool,
        read: impl FnOnce(&mut Trace, &mut Symbolizer<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut trace = self.input.open()?;
        let description = trace.description()?;
        let mut symbolizer = Symbolizer::new(&description, &self.symbols, lines)?;
        let result = read(&mut trace, &mut symbolizer)?;
        tell_some(symbolizer.take_notices());
        Ok(result)
    }
}

fn tell_some(mut notices: Vec<String>) {
    // A wrong build must never be among those that are left out.
    notices.sort_by_key(|notice| !notice.contains("build id"));
    notices.iter().take(MAX_NOTICES).for_each(tell);
    if notices.len() > MAX_NOTICES {
        tell(format_args!("and {} more of the kind", notices.len() - MAX_NOTICES));
    }
}
