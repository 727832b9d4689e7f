//! `perfmon list`, `stat` and `record`.

mod list;
mod record;
mod stat;
mod workload;

use anyhow::Result;

use super::sys::EventFile;
use crate::cli::Status;
use crate::perf::Attr;
use crate::perf::attr::flag;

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

fn try_on_self(attr: &Attr) -> Result<(), rustix::io::Errno> {
    let flags = attr.flags | flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR;
    EventFile::open(&Attr { flags, ..*attr }, 0, None, None).map(drop)
}

/// Whether this process may count `attr` in its own user code.
pub fn can_count(attr: &Attr) -> bool {
    try_on_self(attr).is_ok()
}

/// Whether the machine lacks `attr`, as against not allowing it.
fn lacks(attr: &Attr) -> bool {
    try_on_self(attr)
        .is_err_and(|errno| super::open::is_absent(errno) || errno == rustix::io::Errno::INVAL)
}
