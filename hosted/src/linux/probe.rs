//! Finds out whether an event can be counted, by opening it.

use super::sys::EventFile;
use crate::formats::perf::Attr;
use crate::formats::perf::attr::flag;

fn try_on_self(attr: &Attr) -> Result<(), rustix::io::Errno> {
    let flags = attr.flags | flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR;
    let open = |flags| EventFile::open(&Attr { flags, ..*attr }, 0, None, None).map(drop);
    // Apple's PMU takes only events that leave guests out.
    open(flags).or_else(|errno| open(flags | flag::EXCLUDE_GUEST).map_err(|_| errno))
}

/// Whether this process may count `attr` in its own user code.
pub fn can_count(attr: &Attr) -> bool {
    try_on_self(attr).is_ok()
}

/// Whether the machine lacks `attr`, as against not allowing it.
pub fn lacks(attr: &Attr) -> bool {
    try_on_self(attr)
        .is_err_and(|errno| super::open::is_absent(errno) || errno == rustix::io::Errno::INVAL)
}
