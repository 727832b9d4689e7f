//! What is measured: a `Profiler`.

use board::Verdict;
use perfmon_core::record::Record;
use perfmon_core::{Config, Profiler};

pub static PROFILER: Profiler = Profiler::new();

pub fn create(config: &Config) -> Verdict {
    if PROFILER.pages() == 0 {
        PROFILER.lend(board::source(), 4, board::spare_memory())?;
    }
    PROFILER.create(config)
}

pub fn for_each_record(each: impl FnMut(&Record<'_>)) {
    PROFILER.for_each_record(0, each);
}
