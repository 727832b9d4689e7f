//! Groups of events, opened on each CPU, with one ring for each CPU that all its events share.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use rustix::io::Errno;

use super::events::{Event, Group, online_cpus, present_cpus};
use super::open::{Target, Tasks, explain, open};
use super::sys::{EventFile, Mapping};
use crate::formats::perf::attr::{flag, pmu};
use crate::formats::perf::{Attr, names};

pub const CLOCK_MONOTONIC: i32 = 1;

/// What an ordinary user may lock for each CPU, whatever the limit on locked memory.
pub fn usual_ring_pages() -> usize {
    (512 << 10) / rustix::param::page_size()
}

/// The time on the clock that dates records.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * crate::formats::perf::NANOSECONDS + time.tv_nsec as u64
}

/// An event as it is open for one task on one CPU.
pub struct Opened {
    pub file: EventFile,
    /// Its position among all groups' events.
    pub event: usize,
    pub task: i32,
    is_leader: bool,
}

/// One CPU's events.
pub struct CpuEvents {
    pub opened: Vec<Opened>,
    /// The ring belongs to an event of our own, so that it outlives every watched thread.
    pub ring: Option<(EventFile, Mapping)>,
}

pub enum Prepared {
    Ready(CpuEvents),
    Offline,
}

/// The kernel will not lock this much memory for us.
#[derive(Debug)]
struct RingTooLarge;

impl std::fmt::Display for RingTooLarge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            "no locked memory is left for a ring; end other profilers, or raise `ulimit -l` or \
             kernel.perf_event_mlock_kb",
        )
    }
}

pub struct Groups {
    groups: Vec<Group>,
    pub target: Target,
    /// 0 if nothing is sampled.
    ring_pages: usize,
    /// `None` stands for events that follow their task to any CPU.
    pub online: BTreeMap<Option<u32>, CpuEvents>,
    started: bool,
}

impl Groups {
    /// Opens the groups on every online CPU, with smaller rings if `ring_pages` cannot be had.
    pub fn open(
        groups: Vec<Group>,
        target: Target,
        ring_pages: usize,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let mut this = Self { groups, target, ring_pages, online: BTreeMap::new(), started: false };
        while let Err(error) = this.open_all() {
            if !error.is::<RingTooLarge>() || this.ring_pages == 1 {
                return Err(error);
            }
            this.online.clear();
            this.ring_pages /= 2;
        }
        if this.ring_pages < ring_pages.min(usual_ring_pages()) {
            let size = indicatif::HumanBytes((this.ring_pages * rustix::param::page_size()) as u64);
            notices.push(format!(
                "the limit on locked memory allows rings of only {size}; if samples are lost, \
                 raise `ulimit -l` or kernel.perf_event_mlock_kb"
            ));
        }
        if this.online.values().all(|cpu| cpu.opened.is_empty()) {
            bail!(
                "nothing can be counted: the chosen CPUs are offline or lack these events, or the \
                 process has ended"
            );
        }
        Ok(this)
    }

    fn open_all(&mut self) -> Result<()> {
        let Target { tasks, cpus } = &self.target;
        // The kernel keeps a task's events for a CPU that is offline, and needs no more if they
        // have no ring and one PMU serves all CPUs.
        let is_anywhere = self.ring_pages == 0 && self.groups.iter().all(|it| it.cpus.is_none());
        let cpus: Vec<_> = match cpus {
            Some(cpus) => cpus.iter().copied().map(Some).collect(),
            None if *tasks != Tasks::All && is_anywhere => vec![None],
            None => present_cpus()?.into_iter().map(Some).collect(),
        };
        for cpu in cpus {
            if let Prepared::Ready(events) = self.prepare(cpu)? {
                self.bring_online(cpu, events)?;
            }
        }
        Ok(())
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.groups.iter().flat_map(|group| &group.events)
    }

    /// Opens the events of `cpu` and leaves them stopped. Several CPUs may be prepared at once.
    pub fn prepare(&self, cpu: Option<u32>) -> Result<Prepared> {
        let is_offline = |errno| {
            errno == Errno::NODEV
                && cpu.is_some_and(|cpu| online_cpus().is_ok_and(|online| !online.contains(&cpu)))
        };
        let ring = self.open_ring(cpu)?;
        let (mut opened, mut first_event) = (Vec::<Opened>::new(), 0);
        for group in &self.groups {
            let serves = cpu.zip(group.cpus.as_ref()).is_none_or(|(cpu, cpus)| cpus.contains(&cpu));
            for &task in self.target.task_ids().iter().filter(|_| serves) {
                let leader = opened.len();
                for (index, event) in group.events.iter().enumerate() {
                    let file = match open(
                        &event.attr,
                        task,
                        cpu,
                        opened.get(leader).map(|leader| &leader.file),
                    ) {
                        Ok(file) => file,
                        Err(Errno::SRCH) => break,
                        Err(errno) if is_offline(errno) => return Ok(Prepared::Offline),
                        Err(errno) => return Err(explain(errno, event, &self.target, index != 0)),
                    };
                    if let Some((owner, _)) = &ring {
                        file.send_records_to(owner).with_context(|| {
                            format!("{}: cannot share the CPU's ring", event.name)
                        })?;
                    }
                    opened.push(Opened {
                        file,
                        event: first_event + index,
                        task,
                        is_leader: index == 0,
                    });
                }
            }
            first_event += group.events.len();
        }
        Ok(Prepared::Ready(CpuEvents { opened, ring }))
    }

    fn open_ring(&self, cpu: Option<u32>) -> Result<Option<(EventFile, Mapping)>> {
        if self.ring_pages == 0 {
            return Ok(None);
        }
        let flags = flag::DISABLED
            | flag::EXCLUDE_KERNEL
            | flag::EXCLUDE_HYPERVISOR
            | flag::WATERMARK
            | flag::USE_CLOCK;
        let wakeup =
            u32::try_from(self.ring_pages * rustix::param::page_size() / 2).unwrap_or(u32::MAX);
        let attr = Attr {
            flags,
            wakeup,
            clock: CLOCK_MONOTONIC,
            ..Attr::new(pmu::SOFTWARE, names::DUMMY)
        };
        let owner = open(&attr, 0, cpu, None)
            .map_err(|errno| explain(errno, &Event::new("the ring", attr), &self.target, false))?;
        match owner.map(self.ring_pages) {
            Ok(mapping) => Ok(Some((owner, mapping))),
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::PERM | Errno::NOMEM)) =>
            {
                bail!(RingTooLarge)
            }
            Err(error) => Err(error).context("cannot map a ring"),
        }
    }

    /// Takes a prepared CPU on, and starts it if the others run.
    pub fn bring_online(&mut self, cpu: Option<u32>, events: CpuEvents) -> Result<()> {
        if self.started {
            events.set_enabled(true)?;
        }
        self.online.insert(cpu, events);
        Ok(())
    }

    /// Stops a CPU's events and hands them over, so that their last records can be read.
    pub fn take_offline(&mut self, cpu: u32) -> Option<CpuEvents> {
        self.online.remove(&Some(cpu)).inspect(|events| _ = events.set_enabled(false))
    }

    /// Starts every group, or none. A child's start by themselves, at its `exec`.
    pub fn start(&mut self) -> Result<()> {
        self.started = self.target.tasks != Tasks::NextChild;
        let started =
            self.online.values().filter(|_| self.started).try_for_each(|cpu| cpu.set_enabled(true));
        started.inspect_err(|_| self.stop())
    }

    pub fn stop(&mut self) {
        self.started = false;
        self.online.values().for_each(|cpu| _ = cpu.set_enabled(false));
    }
}

impl CpuEvents {
    /// The first group, which tracks tasks and mappings, starts first and stops last.
    fn set_enabled(&self, enabled: bool) -> Result<()> {
        let mut leaders = self.opened.iter().filter(|event| event.is_leader);
        let set = |leader: &Opened| leader.file.set_enabled(enabled);
        if enabled { leaders.try_for_each(set) } else { leaders.rev().try_for_each(set) }
            .context("cannot start or stop an event")
    }
}
