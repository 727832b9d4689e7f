//! Settles what the kernel will allow before anything is collected, and explains what it will not.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::events::{Event, Group, online_cpus, present_cpus, setting};
use super::sys::{EventFile, is_filtered};
use crate::formats::perf::Attr;
use crate::formats::perf::attr::{flag, pmu, read, sample};

/// Whose events are collected.
#[derive(Clone, PartialEq, Eq)]
pub enum Tasks {
    /// Whatever runs on the CPUs.
    All,
    /// The next program that this thread starts, from its `exec` on. The events are opened on this
    /// thread and stay off here, so the program need not be held back while they are set up.
    NextChild,
    /// Running threads, and those that they start.
    Threads(Vec<i32>),
}

#[derive(Clone)]
pub struct Target {
    pub tasks: Tasks,
    /// All CPUs if `None`.
    pub cpus: Option<BTreeSet<u32>>,
}

impl Target {
    pub fn task_ids(&self) -> &[i32] {
        match &self.tasks {
            Tasks::All => &[-1],
            Tasks::NextChild => &[0],
            Tasks::Threads(threads) => threads,
        }
    }

    pub fn check(&self) -> Result<()> {
        let present = present_cpus()?;
        let absent = self.cpus.iter().flatten().find(|cpu| !present.contains(cpu));
        ensure!(absent.is_none(), "there is no CPU {}", absent.unwrap_or(&0));
        Ok(())
    }

    /// Sets the flags that say when a group starts and whom it follows.
    pub fn aim(&self, attr: &mut Attr, is_leader: bool) {
        attr.flags |= if self.tasks == Tasks::All { 0 } else { flag::INHERIT };
        if is_leader {
            attr.flags |= flag::DISABLED
                | if self.tasks == Tasks::NextChild { flag::ENABLE_ON_EXEC } else { 0 };
        } else {
            attr.flags &= !flag::PINNED;
        }
    }

    /// Opens `attr` where it will first be needed, and closes it again.
    pub fn try_open(&self, attr: &Attr, pmu_cpus: Option<&BTreeSet<u32>>) -> Result<(), Errno> {
        let usable = |cpu: &u32| pmu_cpus.is_none_or(|cpus| cpus.contains(cpu));
        let cpu = (self.tasks == Tasks::All || pmu_cpus.is_some())
            .then(|| online_cpus().unwrap_or_default().into_iter().find(usable).unwrap_or(0));
        // A thread may have ended since it was listed.
        let mut results = self.task_ids().iter().map(|task| open(attr, *task, cpu, None).map(drop));
        results.find(|result| *result != Err(Errno::SRCH)).unwrap_or(Err(Errno::SRCH))
    }
}

/// Opens an event, with as many descriptors as the hard limit allows.
pub fn open(
    attr: &Attr,
    task: i32,
    cpu: Option<u32>,
    leader: Option<&EventFile>,
) -> Result<EventFile, Errno> {
    let opened = EventFile::open(attr, task, cpu, leader);
    if !matches!(opened, Err(Errno::MFILE)) {
        return opened;
    }
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    EventFile::open(attr, task, cpu, leader)
}

/// Tries each event, and gives up what an old kernel or the paranoia level forbids, as long as the
/// event still counts what the user asked for or a notice says what is left out.
pub fn negotiate(groups: &mut [Group], target: &Target, notices: &mut Vec<String>) -> Result<()> {
    let mut tell =
        |notice: String| notices.extend(Some(notice).filter(|notice| !notices.contains(notice)));
    for Group { events, cpus, .. } in groups {
        let mut inherits = true;
        for event in events.iter_mut() {
            loop {
                let attr = &mut event.attr;
                attr.flags |=
                    if attr.has(flag::EXCLUDE_KERNEL) { flag::EXCLUDE_KERNEL_FRAMES } else { 0 };
                let Err(errno) = target
                    .try_open(&Attr { flags: attr.flags | flag::DISABLED, ..*attr }, cpus.as_ref())
                else {
                    break;
                };
                match errno {
                    Errno::ACCESS
                        if !event.levels_given
                            && !attr.has(flag::EXCLUDE_KERNEL)
                            && attr.pmu != pmu::TRACEPOINT
                            && target.tasks != Tasks::All =>
                    {
                        attr.flags |= flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR;
                        let level = setting("paranoid").unwrap_or(2);
                        tell(format!(
                            "the kernel's own share is left out, because \
                             kernel.perf_event_paranoid is {level}"
                        ));
                    }
                    // Apple's PMU cannot count in a guest, and has to be told not to.
                    Errno::OPNOTSUPP if !attr.has(flag::EXCLUDE_GUEST | flag::EXCLUDE_HOST) => {
                        attr.flags |= flag::EXCLUDE_GUEST;
                        tell("this PMU leaves out what virtual machines count".into());
                    }
                    // Before Linux 6.6, Arm's driver goes by the CPU that the event is opened on.
                    Errno::NOENT
                        if matches!(attr.pmu, pmu::HARDWARE | pmu::CACHE)
                            && attr.config >> 32 != 0 =>
                    {
                        attr.config &= u64::from(u32::MAX)
                    }
                    // Linux 6.0 added the count of lost records, and 5.12 build ids.
                    Errno::INVAL if attr.read_format & read::LOST != 0 && !is_new_enough(6, 0) => {
                        attr.read_format &= !read::LOST
                    }
                    Errno::INVAL if attr.has(flag::BUILD_ID) => attr.flags &= !flag::BUILD_ID,
                    Errno::INVAL if attr.samples(sample::READ) && attr.has(flag::INHERIT) => {
                        (attr.flags, inherits) = (attr.flags & !flag::INHERIT, false);
                        tell(
                            "before Linux 6.12 a timebase cannot follow new threads and children, \
                             so they are left out; -a sees them"
                                .into(),
                        );
                    }
                    _ => return Err(explain(errno, event, target, false)),
                }
            }
            if event.most_precise {
                raise_precision(&mut event.attr, target, cpus.as_ref());
            }
        }
        events
            .iter_mut()
            .filter(|_| !inherits)
            .for_each(|event| event.attr.flags &= !flag::INHERIT);
    }
    Ok(())
}

fn raise_precision(attr: &mut Attr, target: &Target, pmu_cpus: Option<&BTreeSet<u32>>) {
    let imprecise = attr.flags & !(3 << flag::PRECISE_SHIFT);
    let opens = |flags: &u64| {
        target.try_open(&Attr { flags: flags | flag::DISABLED, ..*attr }, pmu_cpus).is_ok()
    };
    let mut choices = (1..=3).rev().map(|precision| imprecise | precision << flag::PRECISE_SHIFT);
    attr.flags = choices.find(opens).unwrap_or(attr.flags);
}

fn is_new_enough(major: u32, minor: u32) -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split(|character: char| !character.is_ascii_digit())
        .map(|number| number.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(major), Some(minor))
}

/// Whether the error means that this machine does not have the event.
pub fn is_absent(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::OPNOTSUPP | Errno::NODEV | Errno::NXIO)
}

/// The cause of an error that says so.
#[derive(Debug, PartialEq, Eq)]
pub struct Absent;

impl std::fmt::Display for Absent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            "this machine cannot count it; a virtual machine often has no PMU. `perfmon list` \
             shows what it has",
        )
    }
}

pub fn explain(errno: Errno, event: &Event, target: &Target, in_group: bool) -> anyhow::Error {
    let (attr, paranoid) = (&event.attr, setting("paranoid"));
    let allow = |level| {
        format!("run as root, or allow it with `sudo sysctl kernel.perf_event_paranoid={level}`")
    };
    let reason = match (errno, paranoid) {
        (Errno::ACCESS | Errno::PERM | Errno::NOSYS, Some(_)) if is_filtered() => {
            "a seccomp filter forbids perf_event_open; a container needs a profile that allows it, \
             which Docker's does with --cap-add PERFMON"
                .into()
        }
        (Errno::NOSYS, _) | (Errno::ACCESS | Errno::PERM, None) => {
            "this kernel has no perf events (CONFIG_PERF_EVENTS), or /proc is not mounted".into()
        }
        (Errno::ACCESS | Errno::PERM, Some(level)) => {
            let (what, needed) = match &target.tasks {
                _ if attr.samples(sample::RAW) => ("record tracepoints", -1),
                Tasks::All => ("watch whole CPUs", 0),
                _ if !attr.has(flag::EXCLUDE_KERNEL) => ("count in the kernel", 1),
                _ => ("use perf events", 2),
            };
            match &target.tasks {
                _ if level > needed && !rustix::process::geteuid().is_root() => {
                    format!(
                        "no permission to {what}, because kernel.perf_event_paranoid is {level}; \
                         {}",
                        allow(needed)
                    )
                }
                Tasks::Threads(_) => "no permission to watch that process; it has to be your own, \
                                      or run as root"
                    .into(),
                _ => format!("no permission to {what}; a container needs CAP_PERFMON"),
            }
        }
        (Errno::SRCH, _) => "the process has ended".into(),
        (Errno::MFILE | Errno::NFILE, _) => {
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            format!(
                "{errno}; each event takes a descriptor for each thread and CPU, and the limit is \
                 {limit}. Raise `ulimit -Hn`, or use -a"
            )
        }
        (Errno::INVAL | Errno::NOSPC, _) if in_group => {
            "it does not fit on the counters with the rest of its group".into()
        }
        (Errno::BUSY, _) => "another program has the PMU to itself".into(),
        _ if attr.samples(sample::BRANCH_STACK) && (is_absent(errno) || errno == Errno::INVAL) => {
            "-b needs a hardware event and last-branch records (LBR or BRBE), which this machine \
             does not offer for it"
                .into()
        }
        _ if attr.flags >> flag::PRECISE_SHIFT & 3 != 0 && errno != Errno::NOENT => {
            "this machine cannot sample it that precisely; use fewer `p`".into()
        }
        (Errno::OPNOTSUPP | Errno::INVAL, _) if attr.period != 0 => {
            format!("the kernel will not sample it so ({errno}); `perfmon stat` may count it")
        }
        _ if is_absent(errno) => return anyhow!(Absent).context(event.name.clone()),
        (Errno::INVAL, _) if target.tasks != Tasks::All => {
            format!("the kernel refuses it ({errno}); an event of a whole socket needs -a")
        }
        _ => format!("the kernel refuses it ({errno})"),
    };
    anyhow!("{}: {reason}", event.name)
}
