//! Turns running groups into records: their description, their rings' contents and their totals.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use hashbrown::HashMap;
use perfmon_core::EventId;
use perfmon_core::record::{
    Arch, Attribute, BufferMode, CpuState, Data, EventInfo, Kernel, Loss, LossCause, Properties,
    Record, Setup, SourceKind, TaskName,
};

use super::events::{Event, Group, Sysfs, place, setting};
use super::groups::{CLOCK_MONOTONIC, CpuEvents, Groups, now};
use super::hotplug::{Change, Hotplug};
use super::images::Images;
use super::kernel_symbols::KernelSymbols;
use super::open::{Target, Tasks, negotiate};
use super::totals::Readings;
use super::{procfs, ring};
use crate::formats::perf::attr::{LINK_REGISTER, branch, flag, pmu, read, sample};
use crate::formats::perf::user_stack::{LentUnwinder, needed_registers};
use crate::formats::perf::{Attr, Converter, NANOSECONDS, inode_of, kind, names, tracepoint};
use crate::formats::{build_id, vdso};
use crate::trace::Sink;

/// The key of the event that only brings the records of tasks and mappings.
const TRACKER: EventId = EventId(0);

/// Asks `attr` for a call stack, or for branches, with each sample.
pub fn ask_for(attr: &mut Attr, stack_depth: Option<u32>, branches: bool) {
    if let Some(depth) = stack_depth {
        attr.sample_type |= sample::CALLCHAIN;
        attr.max_stack =
            i64::from(depth).min(setting("max_stack").unwrap_or(127)).min(u16::MAX.into()) as u16;
        if cfg!(target_arch = "aarch64") {
            (attr.sample_type, attr.user_registers) =
                (attr.sample_type | sample::USER_REGISTERS, LINK_REGISTER);
        }
    }
    if branches {
        (attr.sample_type, attr.branch_sample_type) =
            (attr.sample_type | sample::BRANCH_STACK, branch::ANY);
    }
}

/// Has `attr`, which asks for call stacks, copy `bytes` of the user's in place of walking it.
pub fn ask_for_copy(attr: &mut Attr, bytes: u32) -> Result<()> {
    attr.user_registers =
        needed_registers(Arch::TARGET).context("perfmon cannot unwind on this architecture")?;
    (attr.user_stack, attr.flags) = (bytes, attr.flags | flag::EXCLUDE_USER_FRAMES);
    attr.sample_type |= sample::USER_REGISTERS | sample::USER_STACK;
    Ok(())
}

pub fn properties() -> Properties {
    let sysfs = Sysfs::default();
    let depth = sysfs.pmus().iter().find_map(|pmu| sysfs.read(pmu, "caps/branches")?.parse().ok());
    // Linux does not say how many counters there are.
    Properties::new(Arch::TARGET, SourceKind::Linux, 0, 0, 0, 0, 64, depth.unwrap_or(0))
}

pub struct Recorder {
    pub groups: Groups,
    hotplug: Hotplug,
    rings: RingReader,
    /// Of CPUs that have gone offline.
    retired: Readings,
    began: u64,
}

/// What has to be remembered from one record to the next.
#[derive(Default)]
struct RingReader {
    converter: Converter,
    kernel_symbols: KernelSymbols,
    images: Images,
    /// The kernel counts each event's lost records, so samples can be told from others.
    counts_loss: bool,
    /// The samples and other records that each CPU is known to have lost.
    reported_loss: HashMap<Option<u32>, (u64, u64)>,
}

impl Recorder {
    /// `groups` have their rates and what their samples hold. All else is set here.
    pub fn open(
        groups: Vec<Group>,
        target: Target,
        switches: bool,
        ring_pages: usize,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let tracked =
            flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK | flag::BUILD_ID;
        let flags = tracked
            | flag::EXCLUDE_KERNEL
            | flag::EXCLUDE_HYPERVISOR
            | if switches { flag::CONTEXT_SWITCH } else { 0 };
        let mut groups = place(groups, &Sysfs::default());
        let tracker = Event::new(
            groups[0].events[0].name.clone(),
            Attr { flags, ..Attr::new(pmu::SOFTWARE, names::DUMMY) },
        );
        groups.push(Group::of(Event { key: TRACKER, ..tracker }));
        for group in &mut groups {
            for (index, Event { attr, .. }) in group.events.iter_mut().enumerate() {
                attr.sample_type |= sample::IDENTIFIER | sample::TID | sample::TIME;
                attr.read_format = read::TIME_ENABLED | read::TIME_RUNNING | read::ID | read::LOST;
                (attr.flags, attr.clock) =
                    (attr.flags | flag::SAMPLE_ID_ALL | flag::USE_CLOCK, CLOCK_MONOTONIC);
                if group.timebase && index == 0 {
                    (attr.sample_type, attr.read_format) =
                        (attr.sample_type | sample::READ, attr.read_format | read::GROUP);
                }
                target.aim(attr, index == 0);
            }
        }
        // The user's events are tried first, so that an error is about one of them.
        negotiate(&mut groups, &target, notices)?;
        groups.rotate_right(1);

        let hotplug = Hotplug::watch(&target.tasks);
        let groups = Groups::open(groups, target, ring_pages, notices)?;
        let mut rings = RingReader {
            counts_loss: groups.events().all(|event| event.attr.read_format & read::LOST != 0),
            ..RingReader::default()
        };
        rings.converter.arch = Arch::TARGET;
        groups.events().for_each(|event| {
            _ = rings.converter.add_event(event.attr, event.key, event.format.as_deref())
        });
        groups.online.values().try_for_each(|events| rings.learn_ids(events))?;
        Ok(Self { groups, hotplug, rings, retired: Readings::default(), began: 0 })
    }

    pub fn start(&mut self) -> Result<()> {
        self.began = now();
        self.groups.start()
    }

    /// The source and the events.
    pub fn describe_events(&self, sink: Sink<'_>) -> Result<()> {
        let mut emit = |data: Data<'_>| sink(&Record::new(None, self.began, data));
        emit(properties().into())?;
        emit(Setup::new(NANOSECONDS, BufferMode::Stream).into())?;
        let mut described = BTreeSet::from([TRACKER]);
        for Event { key, attr, name, format, .. } in
            self.groups.events().filter(|event| described.insert(event.key))
        {
            emit(EventInfo::new(*key, attr.rate(), attr.trace_flags(), name.as_bytes()).into())?;
            format.iter().try_for_each(|format| {
                emit(Attribute::new(tracepoint::attribute_key(name).as_bytes(), format).into())
            })?;
        }
        Ok(())
    }

    /// The kernel, and the `processes` that ran already. Call it after the start, so that no
    /// mapping falls in between.
    pub fn describe_system(
        &mut self,
        processes: &[i32],
        mut unwinder: LentUnwinder<'_>,
        sink: Sink<'_>,
    ) -> Result<()> {
        sink(&Record::new(
            None,
            0,
            Kernel::new(0, &build_id::of_running_kernel().unwrap_or_default()),
        ))?;
        sink(&Record::new(
            None,
            0,
            Attribute::new(b"release", rustix::system::uname().release().to_bytes()),
        ))?;
        sink(&Record::new(None, 0, TaskName::new(0, b"swapper")))?;
        if let Some(bytes) = vdso::of_this_process() {
            sink(&Record::new(None, 0, Attribute::new(vdso::ATTRIBUTE.as_bytes(), &bytes)))?;
        }
        let all = (self.groups.target.tasks == Tasks::All).then(procfs::processes);
        for process in all.as_deref().unwrap_or(processes) {
            procfs::describe(*process, self.began, &mut |record| {
                self.rings.images.complete(record, None, &mut |record| {
                    unwinder.iter_mut().for_each(|unwinder| unwinder.note(record));
                    sink(record)
                })
            })?;
        }
        Ok(())
    }

    /// Empties every ring. Of a copy of a user's stack, only what `unwinder` makes is passed on.
    pub fn drain(&mut self, unwinder: LentUnwinder<'_>, sink: Sink<'_>) -> Result<()> {
        self.drain_all(false, unwinder, sink)
    }

    /// A sample on one CPU may need a mapping that was made on another. So it is first settled how
    /// far each ring is read, and the unwinder then learns of all that came before.
    fn drain_all(
        &mut self,
        last: bool,
        mut unwinder: LentUnwinder<'_>,
        sink: Sink<'_>,
    ) -> Result<()> {
        let levels: Vec<_> = self.groups.online.values().map(level_of).collect();
        for events in self.groups.online.values() {
            self.rings.note_mappings(events, unwinder.as_deref_mut())?;
        }
        let mut rings = self.groups.online.iter_mut().zip(levels);
        rings.try_for_each(|((cpu, events), level)| {
            self.rings.drain(*cpu, events, level, last, unwinder.as_deref_mut(), sink)
        })
    }

    /// The slower work that is due now and then: CPUs that came or went, and kernel symbols.
    pub fn catch_up(&mut self, mut unwinder: LentUnwinder<'_>, sink: Sink<'_>) -> Result<()> {
        for change in self.hotplug.follow(&mut self.groups)? {
            let (cpu, online) = match change {
                Change::Offline(cpu, mut events) => {
                    self.rings.note_mappings(&events, unwinder.as_deref_mut())?;
                    let level = level_of(&events);
                    self.rings.drain(
                        Some(cpu),
                        &mut events,
                        level,
                        true,
                        unwinder.as_deref_mut(),
                        sink,
                    )?;
                    self.rings.reported_loss.remove(&Some(cpu));
                    self.retired.add(Some(cpu), &events)?;
                    (cpu, false)
                }
                Change::Online(cpu) => {
                    self.rings.learn_ids(&self.groups.online[&Some(cpu)])?;
                    (cpu, true)
                }
            };
            sink(&Record::new(Some(cpu), now(), CpuState::new(online)))?;
        }
        self.rings.kernel_symbols.write_pending(sink)
    }

    /// Stops, and passes on the last records and the totals.
    pub fn finish(
        &mut self,
        unwinder: LentUnwinder<'_>,
        sink: Sink<'_>,
        notices: &mut Vec<String>,
    ) -> Result<()> {
        self.groups.stop();
        let time = now();
        self.drain_all(true, unwinder, sink)?;
        let mut totals: Vec<_> =
            self.retired.with_online(&self.groups)?.totals(&self.groups).into_iter().collect();
        totals.retain(|((key, _), total)| *key != TRACKER && total.enabled != 0);
        totals.sort_by_key(|((_, cpu), _)| *cpu);
        totals
            .into_iter()
            .try_for_each(|((_, cpu), total)| sink(&Record::new(cpu, time, total)))?;
        self.rings.kernel_symbols.write_pending(sink)?;
        if self.rings.kernel_symbols.are_hidden() {
            notices.push(
                "kernel functions have no names, because kernel.kptr_restrict hides their \
                 addresses"
                    .into(),
            );
        }
        Ok(())
    }
}

fn level_of(events: &CpuEvents) -> usize {
    events.ring.as_ref().map_or(0, |(_, mapping)| ring::level(mapping))
}

impl RingReader {
    fn note_mappings(&mut self, events: &CpuEvents, unwinder: LentUnwinder<'_>) -> Result<()> {
        let (Some((_, mapping)), Some(unwinder)) = (&events.ring, unwinder) else {
            return Ok(());
        };
        ring::peek(mapping, ring::level(mapping), |header, bytes| match header.kind {
            kind::MMAP2 | kind::COMM | kind::FORK => {
                self.convert(bytes, None, None, &mut |record| {
                    unwinder.note(record);
                    Ok(())
                })
            }
            _ => Ok(()),
        })
    }

    fn convert(
        &mut self,
        bytes: &[u8],
        cpu: Option<u32>,
        unwinder: LentUnwinder<'_>,
        sink: Sink<'_>,
    ) -> Result<()> {
        let inode = inode_of(bytes);
        let converted = self.converter.convert(bytes, cpu, unwinder, &mut |record| {
            if let Data::Sample(sample) = &record.data {
                self.kernel_symbols.note(sample);
            }
            self.images.complete(record, inode, sink)
        });
        converted?.map_err(|what| anyhow::anyhow!("in the kernel's ring, {what}"))
    }

    fn learn_ids(&mut self, events: &CpuEvents) -> Result<()> {
        for opened in &events.opened {
            self.converter.add_id(opened.file.id()?, opened.event);
        }
        Ok(())
    }

    /// The kernel reports a loss only with the next record that fits, so at the `last` it is asked.
    fn drain(
        &mut self,
        cpu: Option<u32>,
        events: &mut CpuEvents,
        level: usize,
        last: bool,
        mut unwinder: LentUnwinder<'_>,
        sink: Sink<'_>,
    ) -> Result<()> {
        let Some((_, mapping)) = &mut events.ring else { return Ok(()) };
        let mut check_loss = last && self.counts_loss;
        ring::drain(mapping, level, |header, bytes| {
            if header.kind == kind::LOST && self.counts_loss {
                check_loss = true;
                return Ok(());
            }
            self.convert(bytes, cpu, unwinder.as_deref_mut(), sink)
        })?;
        if !check_loss {
            return Ok(());
        }
        let mut lost = (0, 0);
        for opened in &events.opened {
            *(if opened.event == 0 { &mut lost.1 } else { &mut lost.0 }) +=
                opened.file.read()?.lost;
        }
        let reported = self.reported_loss.insert(cpu, lost).unwrap_or_default();
        if lost == reported {
            return Ok(());
        }
        let loss = Loss::new(
            lost.0.saturating_sub(reported.0),
            lost.1.saturating_sub(reported.1),
            LossCause::Full,
        );
        sink(&Record::new(cpu, now(), loss))
    }
}
