//! What the user says about an input.

use std::path::PathBuf;

use crate::formats::fuchsia::{self, IdScheme};

/// What an input leaves open.
#[derive(Clone, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(next_help_heading = "Input"))]
pub struct Choices {
    /// Which run of a log, or iteration of a Fuchsia session, to read, from 1 [default: a log's
    /// last run, and all iterations]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..)))]
    pub run: Option<u32>,
    /// The .cpspec that a Fuchsia trace was collected with, for its rates
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub spec: Option<PathBuf>,
    /// How a Fuchsia trace numbers its events, where its ids do not settle that
    #[cfg_attr(feature = "cli", arg(long, value_name = "SCHEME"))]
    pub event_ids: Option<IdScheme>,
}

impl Choices {
    pub fn for_fuchsia(&self) -> fuchsia::Choices {
        fuchsia::Choices { run: self.run, spec: self.spec.clone(), event_ids: self.event_ids }
    }
}
