//! Takes the time for which QEMU waited for a core of the host out of a sample's weight.
//!
//! On a busy host those waits are most of the time, and say nothing of the guest.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// Linux's account of one thread.
struct Account {
    file: File,
    /// On a core, and waiting for one.
    times: [Duration; 2],
}

impl Account {
    fn open(thread: &str) -> Option<Self> {
        let file = File::open(format!("/proc/{thread}/task/{thread}/schedstat")).ok()?;
        let mut this = Self { file, times: Default::default() };
        this.advance().map(|_| this)
    }

    /// By how much its times have grown.
    fn advance(&mut self) -> Option<[Duration; 2]> {
        let mut text = [0; 64];
        let len = self.file.read_at(&mut text, 0).ok()?;
        let words = str::from_utf8(&text[..len]).ok()?.split(' ');
        let mut times = words.filter_map(|word| word.parse().ok()).map(Duration::from_nanos);
        let [ran, waited] = std::mem::replace(&mut self.times, [times.next()?, times.next()?]);
        Some([self.times[0].saturating_sub(ran), self.times[1].saturating_sub(waited)])
    }
}

/// It has no accounts on another system, or of a QEMU that we did not start.
#[derive(Default)]
pub struct Delays {
    /// Of QEMU's main thread, which starts and stops the others, and then of each CPU's.
    accounts: Vec<Account>,
}

impl Delays {
    /// `threads` are those of the CPUs of the QEMU that is connected to the socket at `line`.
    pub fn new(threads: &[String], line: &std::path::Path) -> Option<Self> {
        let folder = line.parent()?.file_name()?.to_str()?;
        let read =
            |name| std::fs::read_to_string(format!("/proc/{}/{name}", threads.first()?)).ok();
        // In a sandbox, its threads have other numbers than they have here.
        read("cmdline").filter(|words| words.contains(folder))?;
        let status = read("status")?;
        let main = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim();
        let all = [main].into_iter().chain(threads.iter().map(|it| &**it));
        Some(Self { accounts: all.map(Account::open).collect::<Option<_>>()? })
    }

    /// For how long each CPU's guest has had its way in a run of this `length`, the first CPU first.
    pub fn lengths(&mut self, length: Duration) -> Vec<Duration> {
        let mut grown = self.accounts.iter_mut().map(|it| it.advance().unwrap_or_default());
        let [_, of_main] = grown.next().unwrap_or_default();
        grown
            .map(|[ran, waited]| length.saturating_sub(waited + of_main).max(ran).min(length))
            .collect()
    }
}
