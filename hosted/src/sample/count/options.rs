//! What to count, and from where to where.

use clap::ValueEnum;
use perfmon_count::Counter;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Event {
    /// These are always counted
    Instructions,
    /// Loads, stores and port instructions that reach a device
    DeviceAccesses,
    /// Misses in a model of a 32 KiB data cache
    CacheMisses,
}

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// What to count beside instructions; may be repeated
    #[arg(short, long = "event", value_name = "EVENT", value_enum, value_delimiter = ',')]
    pub events: Vec<Event>,
    /// Start the profile when this function is first entered
    #[arg(long, value_name = "FUNCTION", conflicts_with = "from_text")]
    pub from: Option<String>,
    /// End the profile, and the command, when this function is next entered
    #[arg(long, value_name = "FUNCTION")]
    pub until: Option<String>,
}

impl Options {
    pub fn counters(&self) -> Vec<Counter> {
        let all = [
            (Event::DeviceAccesses, Counter::DeviceAccesses),
            (Event::CacheMisses, Counter::CacheMisses),
        ];
        all.into_iter().filter(|(event, _)| self.events.contains(event)).map(|it| it.1).collect()
    }
}
