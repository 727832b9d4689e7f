//! Runs one function on several CPUs.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use spin::mutex::SpinMutex;

use crate::arch::{power_off, power_on, relax};
use crate::{Verdict, cpu};

/// What a GICv2 can serve.
pub const MAX_CPUS: usize = 8;

static WORK: SpinMutex<fn(usize) -> Verdict> = SpinMutex::new(|_| Ok(()));
static BUSY: AtomicUsize = AtomicUsize::new(0);

/// Powers on CPUs 1 to `count - 1`, runs `work` on them and here, and waits until they are off.
pub fn on_cpus(count: usize, work: fn(usize) -> Verdict) -> Verdict {
    *WORK.lock() = work;
    BUSY.store(count - 1, SeqCst);
    (1..count).for_each(power_on);
    work(0)?;
    while BUSY.load(SeqCst) != 0 {
        relax();
    }
    Ok(())
}

pub(crate) fn secondary_main() -> ! {
    let work = *WORK.lock();
    if let error @ Err(_) = work(cpu()) {
        crate::finish(error);
    }
    BUSY.fetch_sub(1, SeqCst);
    power_off()
}
