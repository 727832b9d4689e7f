//! The names and mappings of processes that ran before the recording began.

use std::fs;

use anyhow::{Result, ensure};
use perfmon_core::record::{Record, TaskName};

use crate::formats::perf::maps;
use crate::trace::Sink;

fn numbers_in(folder: &str) -> Vec<i32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn processes() -> Vec<i32> {
    numbers_in("/proc")
}

pub fn threads_of(process: i32) -> Result<Vec<i32>> {
    let threads = numbers_in(&format!("/proc/{process}/task"));
    ensure!(!threads.is_empty(), "there is no process {process}");
    Ok(threads)
}

/// A process whose parent has not waited for it yet has ended all the same.
pub fn is_running(process: i32) -> bool {
    live_thread(process).is_some()
}

/// A process's mappings and root can be seen only through a thread that has not ended.
pub fn live_thread(process: i32) -> Option<i32> {
    let alive = |thread: &i32| {
        let status = fs::read(format!("/proc/{process}/task/{thread}/stat")).unwrap_or_default();
        status
            .rsplit(|byte| *byte == b')')
            .next()
            .and_then(|rest| rest.get(1))
            .is_some_and(|state| !b"ZX".contains(state))
    };
    Some(process).filter(alive).or_else(|| threads_of(process).ok()?.into_iter().find(alive))
}

/// A process that ends meanwhile, or may not be looked at, is passed over.
pub fn describe(process: i32, time: u64, sink: Sink<'_>) -> Result<()> {
    for thread in threads_of(process).unwrap_or_default() {
        if let Ok(name) = fs::read(format!("/proc/{process}/task/{thread}/comm")) {
            sink(&Record::new(
                None,
                time,
                TaskName::new(thread as u64, name.strip_suffix(b"\n").unwrap_or(&name)),
            ))?;
        }
    }
    let thread = live_thread(process).unwrap_or(process);
    let text = fs::read(format!("/proc/{process}/task/{thread}/maps")).unwrap_or_default();
    maps::images(process as u64, &text).try_for_each(|image| sink(&Record::new(None, time, image)))
}
