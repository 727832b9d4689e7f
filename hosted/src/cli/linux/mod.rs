//! `perfmon list`, `stat` and `record`.

mod list;
mod record;
mod stat;
mod workload;

use anyhow::Result;

use crate::os::process::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show this machine's events and properties
    #[command(after_help = "Examples:\n  perfmon list\n  perfmon list sched --format json")]
    List(list::Options),
    /// Count events
    #[command(after_help = "Examples:
  perfmon stat -- make
  perfmon stat -e '{cycles:u,instructions:u}',page-faults -p 1234 -I 1000
  perfmon stat -a -e sched:sched_switch --format json -- sleep 5")]
    Stat(stat::Options),
    /// Sample into a trace
    #[command(after_help = "Examples:
  perfmon record -g -- ./server
  perfmon record -F 999 -p 1234 -- sleep 10
  perfmon record -a -e '{cycles,instructions,cache-misses}:S' -c 1000000")]
    Record(record::Options),
}

impl Command {
    pub fn run(&self) -> Result<Status> {
        match self {
            Self::List(options) => list::list(options).map(|()| Status::Done),
            Self::Stat(options) => stat::stat(options),
            Self::Record(options) => record::record(options),
        }
    }
}
