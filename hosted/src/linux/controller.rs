//! The kernel side's controller, on Linux.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use perfmon_core::buffer::build::{self, Builder};
use perfmon_core::buffer::{Buffer, Cursor, MAX_PAGES, PAGE_SIZE, Reader};
use perfmon_core::record::{Arch, Data, Properties, Record};
use perfmon_core::{BufferMode, Config, EventConfig, Flags};

use super::events::{Group, Sysfs, parse, present_cpus};
use super::open::{Target, Tasks};
use super::recorder::{self, Recorder};
use super::{probe, procfs};
use crate::error::Error;
use crate::formats::perf::attr::{flag, pmu, sample};
use crate::formats::perf::{Attr, NANOSECONDS};

/// Collects a [`Config`] on Linux and gives the core's [`Reader`], so that code written for a
/// kernel reads the same here.
///
/// [`Event::Named`](perfmon_core::Event::Named) takes whatever `perfmon stat -e` does, and
/// [`Event::Timer`](perfmon_core::Event::Timer) is a tick of 1 ms on the CPU clock, counted in
/// nanoseconds. The buffers are linear: once one is full, its samples are counted as lost.
///
/// ```no_run
/// use perfmon_core::record::Data;
/// use perfmon_core::{Config, Event, Flags};
/// use perfmon_hosted::linux::Controller;
///
/// let config = Config::with_event(Event::Named("page-faults"), 1, Flags::USER | Flags::PC)?;
/// let mut controller = Controller::create_for_process(std::process::id(), 64, &config)?;
/// controller.start()?;
/// std::hint::black_box(vec![1_u8; 1 << 20]);
/// controller.stop()?;
/// let samples = controller.reader().flatten().filter(|record| matches!(record.data, Data::Sample(_)));
/// assert!(samples.count() > 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Controller {
    config: Config,
    process: Option<i32>,
    pages: usize,
    cpus: usize,
    running: Option<Recorder>,
    description: Vec<u8>,
    /// Each CPU's header and records, from the last stop.
    buffers: BTreeMap<u32, Vec<u8>>,
}

impl Controller {
    /// Whether this process may use perf events at all.
    pub fn is_supported() -> bool {
        probe::can_count(&Attr::new(pmu::SOFTWARE, 0))
    }

    /// What this machine can do. Linux does not tell the numbers of counters, so they are 0.
    pub fn properties() -> Properties {
        recorder::properties()
    }

    /// Sets up `config` for everything that runs on every CPU, with `buffer_pages` pages of 4 KiB
    /// for each. That takes root, `CAP_PERFMON` or a `perf_event_paranoid` of 0 or less.
    pub fn create(buffer_pages: usize, config: &Config) -> Result<Self, Error> {
        Self::new(None, buffer_pages, config).map_err(Error::new)
    }

    /// Like [`create`](Self::create), for all threads of the process `id`.
    pub fn create_for_process(
        id: u32,
        buffer_pages: usize,
        config: &Config,
    ) -> Result<Self, Error> {
        Self::new(Some(id as i32), buffer_pages, config).map_err(Error::new)
    }

    fn new(process: Option<i32>, pages: usize, config: &Config) -> Result<Self> {
        ensure!(!config.events().is_empty(), perfmon_core::Error::NoEvents);
        ensure!(pages != 0, perfmon_core::Error::BufferTooSmall { pages, needed: 1 });
        ensure!(
            pages <= MAX_PAGES,
            perfmon_core::Error::BufferTooLarge { pages, available: MAX_PAGES }
        );
        ensure!(
            config.buffer_mode() == BufferMode::Linear,
            "on Linux the buffers are linear; `perfmon record` streams"
        );
        let (config, cpus) = (config.clone(), present_cpus()?.len());
        let this = Self {
            config,
            process,
            pages,
            cpus,
            running: None,
            description: Vec::new(),
            buffers: BTreeMap::new(),
        };
        this.open()?;
        Ok(this)
    }

    fn open(&self) -> Result<Recorder> {
        let tasks = self
            .process
            .map_or(Ok(Tasks::All), |process| procfs::threads_of(process).map(Tasks::Threads))?;
        let ring_pages =
            (self.pages * PAGE_SIZE).div_ceil(rustix::param::page_size()).next_power_of_two();
        Recorder::open(
            groups_of(&self.config)?,
            Target { tasks, cpus: None },
            false,
            ring_pages,
            &mut Vec::new(),
        )
    }

    /// Empties the buffers and starts collecting.
    pub fn start(&mut self) -> Result<(), Error> {
        let mut start = || {
            ensure!(!self.is_started(), "it is started already");
            let mut recorder = self.open()?;
            recorder.start()?;
            (self.running, self.buffers) = (Some(recorder), BTreeMap::new());
            Ok(())
        };
        start().map_err(Error::new)
    }

    /// Stops collecting and fills the buffers. It does nothing while stopped.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.running.take().map_or(Ok(()), |recorder| self.collect(recorder)).map_err(Error::new)
    }

    fn collect(&mut self, mut recorder: Recorder) -> Result<()> {
        recorder.groups.stop();
        let (mut description, mut rates) = (Builder::<Vec<u8>>::default(), BTreeMap::new());
        recorder.describe_events(&mut |record| {
            if let Data::EventInfo(event) = record.data {
                rates.insert(event.id, event.rate);
            }
            description.push(&Record::new(None, 0, record.data), 0);
            Ok(())
        })?;
        let mut cpus: BTreeMap<_, (Builder<Vec<u8>>, bool)> =
            recorder.groups.online.keys().flatten().map(|cpu| (*cpu, Default::default())).collect();
        let first = cpus.keys().next().copied().unwrap_or(0);
        let mut add = |record: &Record<'_>| {
            let (builder, full) = cpus.entry(record.cpu.unwrap_or(first)).or_default();
            let mut record = *record;
            let mut rate = 0;
            if let Data::Sample(sample) = &mut record.data {
                rate = rates.get(&sample.event).copied().unwrap_or(0);
                sample.branches = &sample.branches
                    [..sample.branches.len().min(self.config.branch_depth() as usize)];
            }
            *full |= matches!(record.data, Data::Loss(_));
            builder.push(&record, rate);
            Ok(())
        };
        recorder.finish(None, &mut add, &mut Vec::new())?;
        self.description = description.bytes;
        for (cpu, (Builder { bytes, .. }, full)) in cpus {
            self.buffers.insert(
                cpu,
                [
                    build::header(Arch::TARGET, full, NANOSECONDS, bytes.len()).as_flattened(),
                    &bytes,
                ]
                .concat(),
            );
        }
        Ok(())
    }

    /// Whether it is collecting.
    pub fn is_started(&self) -> bool {
        self.running.is_some()
    }

    /// The number of buffers: one for each CPU.
    pub fn num_traces(&self) -> usize {
        self.cpus
    }

    /// What it was created with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What `cpu` collected up to the last stop.
    pub fn buffer(&self, cpu: u32) -> Option<Buffer<'_>> {
        Some(
            Buffer::from_fuchsia(cpu, self.buffers.get(&cpu)?)
                .ok()?
                .described_by(&self.description),
        )
    }

    /// What all CPUs collected up to the last stop.
    pub fn reader(&self) -> Reader<'_, Vec<Cursor<'_>>> {
        Reader::new(
            self.buffers.keys().filter_map(|cpu| self.buffer(*cpu)).map(Cursor::from).collect(),
        )
    }
}

/// A timebase leads its followers. Other events are grouped by their PMU, so that they count
/// together or are refused, unless they may take turns.
fn groups_of(config: &Config) -> Result<Vec<Group>> {
    let mut events = config.events().to_vec();
    events.sort_by_key(|event| !event.flags.contains(Flags::TIMEBASE));
    let mut groups = Vec::<Group>::new();
    for event in &events {
        let mut own = group_of(event, config).with_context(|| event.event.to_string())?;
        let kind = |group: &Group| {
            if matches!(group.events[0].attr.pmu, pmu::CACHE | pmu::RAW) {
                pmu::HARDWARE
            } else {
                group.events[0].attr.pmu
            }
        };
        let joins = |group: &&mut Group| {
            if group.timebase {
                event.rate == 0
            } else {
                !config.multiplexing() && kind(group) == kind(&own)
            }
        };
        match groups.iter_mut().find(joins) {
            Some(group) => group.events.append(&mut own.events),
            None => groups.push(own),
        }
    }
    Ok(groups)
}

fn group_of(
    &EventConfig { event, rate, flags, .. }: &EventConfig,
    config: &Config,
) -> Result<Group> {
    let (name, rate) = match event {
        perfmon_core::Event::Timer => ("cpu-clock".into(), u64::from(rate) * 1_000_000),
        perfmon_core::Event::Own(_) => {
            bail!("only a kernel that embeds perfmon has events of its own")
        }
        _ => (event.to_string(), rate.into()),
    };
    let mut groups = parse(&[name], &Sysfs::default())?;
    let [Group { events, timebase, .. }] = &mut groups[..] else {
        bail!("it is more than one event")
    };
    let [parsed] = &mut events[..] else { bail!("it is more than one event") };
    let bits_unless = |flag, bits| if flags.contains(flag) { 0 } else { bits };
    (*timebase, parsed.levels_given, parsed.attr.period) =
        (flags.contains(Flags::TIMEBASE), true, rate);
    parsed.attr.flags |= bits_unless(Flags::OS, flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR)
        | bits_unless(Flags::USER, flag::EXCLUDE_USER);
    parsed.attr.sample_type = sample::IP ^ bits_unless(Flags::PC, sample::IP);
    // Linux counts the sampled address as a frame.
    let depth = flags.contains(Flags::STACK).then(|| config.stack_depth() + 1);
    recorder::ask_for(&mut parsed.attr, depth, flags.contains(Flags::LAST_BRANCH));
    Ok(groups.remove(0))
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("config", &self.config)
            .field("started", &self.is_started())
            .finish_non_exhaustive()
    }
}
