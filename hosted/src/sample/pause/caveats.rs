//! What pausing has done to this guest and its profile, and cannot be cured. The report says it.

use std::time::Duration;

use anyhow::Result;
use hashbrown::HashSet;

use crate::formats::gdb::Connection;

const DISK: &str = "the guest used a disk. QEMU finishes all disk requests at each pause, so waits \
                    for the disk were shorter than they are without perfmon";
const TURNS: &str = "the CPUs took turns on one thread of the host, so each is mostly seen where its \
                     last turn ended. Profile one CPU, or leave out -icount and thread=single";
/// A timer and a round trip take up to this long on a host that is not busy.
const LATENCY: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Caveats {
    is_of_qemu: bool,
    takes_turns: bool,
    /// How long the guest was to run in all, and how long it did.
    planned: Duration,
    ran: Duration,
    /// As many as there were at the start, until there are more.
    disk_requests: Option<u64>,
    has_used_disk: bool,
}

fn disk_requests(qemu: &mut Connection) -> Result<u64> {
    let text = qemu.ask_monitor("info blockstats")?.unwrap_or_default();
    let counts = text.split_whitespace().filter_map(|word| word.split_once("_operations="));
    // Each pause flushes the disks.
    let counts = counts.filter(|(kind, _)| *kind != "flush");
    Ok(counts.filter_map(|(_, count)| count.parse().ok()).fold(0, u64::wrapping_add))
}

impl Caveats {
    /// The guest is stopped, here and in [`look`](Self::look).
    pub fn of_qemu(qemu: &mut Connection, threads: &[String]) -> Result<Self> {
        let takes_turns = HashSet::<_>::from_iter(threads).len() < threads.len();
        let disk_requests = Some(disk_requests(qemu)?);
        Ok(Self { is_of_qemu: true, takes_turns, disk_requests, ..Self::default() })
    }

    pub fn count_run(&mut self, planned: Duration, length: Duration) {
        (self.planned, self.ran) = (self.planned + planned + LATENCY, self.ran + length);
    }

    pub fn look(&mut self, line: &mut Connection) -> Result<()> {
        if let Some(before) = self.disk_requests
            && disk_requests(line)? != before
        {
            (self.disk_requests, self.has_used_disk) = (None, true);
        }
        Ok(())
    }

    /// Each one's name and text.
    pub fn all(&self) -> Vec<(&'static str, String)> {
        let busy = (self.is_of_qemu && self.ran > 2 * self.planned).then(|| {
            format!(
                "pauses came {:.0} times as far apart as planned, as they do on a busy host. Code \
                 that touches a device or follows a timed wait then gets too large a share",
                self.ran.div_duration_f64(self.planned)
            )
        });
        let all = [
            ("busy", busy),
            ("disk", self.has_used_disk.then(|| DISK.into())),
            ("turns", self.takes_turns.then(|| TURNS.into())),
        ];
        all.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
    }
}
