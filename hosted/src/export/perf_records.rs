//! Turns our records into perf's, for perf.data and gator's captures.
//!
//! A bare-metal kernel is written as a program that every process has mapped. That way perf reads
//! its file, demangles its names and annotates it, with no `--vmlinux`.
//!
//! A mapping is written when a sample first needs it. To write all that a process has whenever one
//! of them changes would be quadratic.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use hashbrown::HashSet;
use indexmap::IndexMap;
use perfmon_core::record::{Alias, Data, LossCause, Privilege, Record, Sample};
use perfmon_core::{EventId, Flags};
use zerocopy::IntoBytes;

use super::threads::Threads;
use crate::formats::perf::attr::{Attr, branch, flag, pmu, sample};
use crate::formats::perf::tracepoint::{self, Format};
use crate::formats::perf::{Header, MAX_EVENTS, context, kind, misc, names};
use crate::symbols::{Binary, Callers, Origin, Symbolizer};
use crate::text::clean;
use crate::trace::description::{Description, Layout, Mapping, Moment, Task};

/// Takes a record's CPU and bytes.
pub type Emit<'a> = &'a mut dyn FnMut(u32, &[u8]) -> Result<()>;

pub struct Synth<'a> {
    pub symbolizer: &'a mut Symbolizer,
    /// An event's id in the output is its position plus one.
    pub attrs: IndexMap<EventId, Attr>,
    /// Whether the output can hold tracepoints' formats.
    tracepoints: bool,
    threads: Threads<'a>,
    description: &'a Description,
    processes: HashSet<u32>,
    /// The parts of mappings that are written: each one's process, layout, time and start.
    mapped: HashSet<(u32, Layout, u64, u64)>,
    named: HashSet<(u32, Task)>,
    callers: Callers,
    words: Vec<u64>,
}

/// Who and when, for the end of a record that is not a sample.
#[derive(Clone, Copy)]
struct Stamp {
    ids: u64,
    time: u64,
    cpu: u32,
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn put(
    kind: u32,
    misc: u16,
    words: &[u64],
    text: Option<&[u8]>,
    stamp: Stamp,
    emit: Emit<'_>,
) -> Result<()> {
    let mut body = words.as_bytes().to_vec();
    if let Some(text) = text {
        // perf prints names as they are. A harmless one keeps its bytes, as it may be a path.
        let cleaned = clean(text);
        let text = if cleaned == String::from_utf8_lossy(text) { text } else { cleaned.as_bytes() };
        body.extend(text.iter().take(4095).chain(&[0]));
        body.resize(body.len().next_multiple_of(8), 0);
    }
    body.extend([stamp.ids, stamp.time, stamp.cpu.into(), 1].as_bytes());
    emit(
        stamp.cpu,
        &[Header { kind, misc, size: (Header::SIZE + body.len()) as u16 }.as_bytes(), &body]
            .concat(),
    )
}

impl AsMut<Symbolizer> for Synth<'_> {
    fn as_mut(&mut self) -> &mut Symbolizer {
        self.symbolizer
    }
}

impl<'a> Synth<'a> {
    pub fn new(
        description: &'a Description,
        symbolizer: &'a mut Symbolizer,
        tracepoints: bool,
    ) -> Self {
        let (attrs, processes, mapped, named, callers, words) = Default::default();
        let threads = Threads::new(description);
        Self {
            symbolizer,
            attrs,
            tracepoints,
            threads,
            description,
            processes,
            mapped,
            named,
            callers,
            words,
        }
    }

    /// An event gets its attribute from its description and its first sample.
    fn attr_for(&self, first: &Sample<'_>) -> Attr {
        let description = self.description;
        let event = description.event(first.event);
        let plain = event.name.rsplit_once(':').map_or(&*event.name, |(name, _)| name);
        let format = description
            .attributes
            .get(&tracepoint::attribute_key(&event.name))
            .filter(|_| self.tracepoints);
        let tracepoint = format.and_then(|format| Format::parse(format).id);
        let generic = || {
            names::generic().find(|names::Generic { name, .. }| {
                name == if plain == "timer" { "cpu-clock" } else { plain }
            })
        };
        let (pmu, config) = (tracepoint.map(|id| (pmu::TRACEPOINT, id)))
            .or_else(|| generic().map(|names::Generic { pmu, config, .. }| (pmu, config)))
            .unwrap_or((pmu::RAW, first.event.0.into()));
        let bits_if = |wanted: bool, bits| if wanted { bits } else { 0 };
        let branches = event.flags.contains(Flags::LAST_BRANCH) || !first.branches.is_empty();
        let only =
            |level| event.flags & (Flags::OS | Flags::USER) == level && description.source.is_linux;
        // A bare-metal kernel is written as a program, and perf must not look for Linux's map.
        let has_no_kernel = only(Flags::USER) || !description.source.is_linux;
        Attr {
            period: event.rate.max(1),
            flags: flag::SAMPLE_ID_ALL
                | bits_if(event.rate == 0, flag::FREQUENCY)
                | bits_if(has_no_kernel, flag::EXCLUDE_KERNEL)
                | bits_if(only(Flags::OS), flag::EXCLUDE_USER),
            sample_type: sample::IDENTIFIER
                | sample::TID
                | sample::TIME
                | sample::CPU
                | sample::PERIOD
                | bits_if(first.pc.is_some(), sample::IP)
                | bits_if(
                    first.pc.is_some()
                        && (event.flags.contains(Flags::STACK)
                            || description.source.is_exact
                            || !first.stack.frames.is_empty()),
                    sample::CALLCHAIN,
                )
                | bits_if(tracepoint.is_some(), sample::RAW)
                | bits_if(branches, sample::BRANCH_STACK),
            branch_sample_type: bits_if(branches, branch::ANY),
            ..Attr::new(pmu, config)
        }
    }

    /// Writes a sample with the mappings and name that it needs, a loss or a throttle.
    pub fn write(&mut self, record: &Record<'_>, emit: Emit<'_>) -> Result<()> {
        let stamp = Stamp {
            ids: 0,
            time: self.description.nanoseconds(record.time),
            cpu: record.cpu.unwrap_or(0),
        };
        match record.data {
            Data::Sample(sample) => self.write_sample(record, &sample, stamp, emit),
            Data::Loss(loss) if loss.samples != 0 && loss.cause != LossCause::Dropped => {
                put(kind::LOST, 0, &[1, loss.samples], None, stamp, emit)
            }
            Data::Loss(loss) if loss.samples != 0 => {
                put(kind::LOST_SAMPLES, 0, &[loss.samples], None, stamp, emit)
            }
            Data::Throttle(throttle) => {
                let kind = if throttle.factor == 1 { kind::UNTHROTTLE } else { kind::THROTTLE };
                put(kind, 0, &[stamp.time, 1, 1], None, stamp, emit)
            }
            _ => Ok(()),
        }
    }

    fn write_sample(
        &mut self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        stamp: Stamp,
        emit: Emit<'_>,
    ) -> Result<()> {
        let description = self.description;
        if !self.attrs.contains_key(&sample.event) {
            anyhow::ensure!(
                self.attrs.len() < MAX_EVENTS,
                "the trace has over {} events, the limit",
                MAX_EVENTS
            );
            self.attrs.insert(sample.event, self.attr_for(sample));
        }
        let (process, thread) = self.threads.ids(record, sample);
        let (stamp, layout) = (
            Stamp { ids: pair(process, thread), ..stamp },
            description.spaces.layout(sample.space, Moment::of(record)),
        );
        // Only Linux's numbers are kept, so only they need the time at which they changed hands.
        let since =
            |time| if description.source.is_linux { description.nanoseconds(time) } else { 0 };
        if self.named.insert((thread, self.threads.task(record, sample))) {
            let time = since(
                sample.task.map_or(0, |task| description.tasks.named_since(task, record.time)),
            );
            put(
                kind::COMM,
                0,
                &[stamp.ids],
                Some(self.threads.name(record, sample).as_bytes()),
                Stamp { time, ..stamp },
                emit,
            )?;
        }
        let Some((index, _, &attr)) = self.attrs.get_full(&sample.event) else { return Ok(()) };
        if self.processes.insert(process) {
            self.write_kernel(layout, Stamp { time: 0, ..stamp }, emit)?;
        }
        let origin = Origin { layout, privilege: sample.privilege };
        self.symbolizer.settle(origin, sample.pc.unwrap_or(0), &sample.stack, &mut self.callers);
        let time = since(description.spaces.layout_since(sample.space, record.time));
        self.write_needed_mappings(sample, process, layout, Stamp { time, ..stamp }, emit)?;

        let in_kernel = description.source.is_linux && sample.privilege == Privilege::Kernel;
        let pc = sample.pc.unwrap_or(0);
        self.words.clear();
        self.words.extend([0, index as u64 + 1]);
        self.words.extend(attr.samples(sample::IP).then_some(pc));
        self.words.extend([stamp.ids, stamp.time, stamp.cpu.into(), sample.weight]);
        if attr.samples(sample::CALLCHAIN) {
            self.put_chain(pc, in_kernel);
        }
        if attr.samples(sample::RAW) {
            let payload = &sample.payload[..sample.payload.len().min(16 << 10)];
            let mut bytes =
                [&((payload.len() + 4).next_multiple_of(8) as u32 - 4).to_le_bytes(), payload]
                    .concat();
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            self.words.extend(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
        }
        if attr.samples(sample::BRANCH_STACK) {
            self.words.push(sample.branches.len() as u64);
            let flags = |branch: &perfmon_core::record::Branch| {
                u64::from(branch.cycles()) << 4 | if branch.mispredicted() { 1 } else { 2 }
            };
            self.words.extend(
                sample
                    .branches
                    .iter()
                    .flat_map(|branch| [branch.from(), branch.to(), flags(branch)]),
            );
        }
        let size = u16::try_from(8 * self.words.len())
            .map_err(|_| anyhow::anyhow!("a sample is over perf's 64 KiB"))?;
        self.words[0] = zerocopy::transmute!(Header {
            kind: kind::SAMPLE,
            misc: if in_kernel { misc::KERNEL } else { misc::USER },
            size
        });
        emit(stamp.cpu, self.words.as_bytes())
    }

    fn put_chain(&mut self, pc: u64, in_kernel: bool) {
        let count_at = self.words.len();
        self.words.extend([0, if in_kernel { context::KERNEL } else { context::USER }, pc]);
        for (inner, outer) in self.callers.calls.iter().zip(&self.callers.calls[1..]) {
            self.words.extend((outer.privilege != inner.privilege).then_some(context::USER));
            self.words.push(outer.address);
        }
        self.words[count_at] = (self.words.len() - count_at - 1) as u64;
    }

    /// Writes what a new process has, whatever its samples are.
    fn write_kernel(&mut self, layout: Layout, stamp: Stamp, emit: Emit<'_>) -> Result<()> {
        let description = self.description;
        if description.source.is_linux {
            let stamp = Stamp { ids: pair(u32::MAX, 0), ..stamp };
            let is_first = self.processes.len() == 1;
            let mut mappings = description.spaces.linux_mappings().take_while(|_| is_first);
            return mappings.try_for_each(|mapping| {
                self.write_mapping(mapping, mapping.start..mapping.end, misc::KERNEL, stamp, emit)
            });
        }
        let programs = self.symbolizer.unplaced().into_iter().map(|program| (program, 0));
        let kernel = self.symbolizer.kernel();
        (programs.filter(|_| !layout.rest_is_unknown).chain(kernel.clone()))
            .try_for_each(|(file, bias)| write_segments(&file, bias, 0..u64::MAX, stamp, emit))?;
        let Some((kernel, _)) = kernel else { return Ok(()) };
        description.spaces.aliases().try_for_each(|alias| write_alias(&kernel, alias, stamp, emit))
    }

    /// Writes the mappings of the sample's callers and branches, unless they are written.
    fn write_needed_mappings(
        &mut self,
        sample: &Sample<'_>,
        process: u32,
        layout: Layout,
        stamp: Stamp,
        emit: Emit<'_>,
    ) -> Result<()> {
        let description = self.description;
        let spaces = &description.spaces;
        let calls = self.callers.calls.iter().map(|it| self.symbolizer.places[it.place].address);
        let branches = sample.branches.iter().flat_map(|branch| [branch.from(), branch.to()]);
        let needed: Vec<_> = (calls.chain(branches))
            .filter(|at| !description.source.is_linux || spaces.in_user(layout, *at).is_some())
            .filter_map(|address| spaces.part_at(layout, address))
            .filter(|(part, _)| self.mapped.insert((process, layout, stamp.time, part.start)))
            .collect();
        needed.into_iter().try_for_each(|(part, mapping)| {
            self.write_mapping(mapping, part, misc::USER, stamp, emit)
        })
    }

    fn write_mapping(
        &mut self,
        mapping: &Mapping,
        part: Range<u64>,
        mode: u16,
        stamp: Stamp,
        emit: Emit<'_>,
    ) -> Result<()> {
        let binary = (mode == misc::USER).then(|| self.symbolizer.binary_of(mapping)).flatten();
        if let (None, Some(binary)) = (mapping.file_offset, &binary) {
            let bias = mapping.start.wrapping_sub(binary.lowest_address());
            return write_segments(binary, bias, part, stamp, emit);
        }
        // A trace has a checksum for a file with no build id, which perf does not know.
        let has_build_id = binary.as_ref().is_none_or(|binary| !binary.build_id.is_empty());
        let found = binary.map(|binary| std::path::absolute(&binary.path)).transpose()?;
        let file = &self.description.spaces.files[mapping.file];
        let name = found.as_ref().map_or(&file.name[..], |path| path.as_os_str().as_bytes());
        let offset = mapping.file_offset.unwrap_or(0).wrapping_add(part.start - mapping.start);
        let words = [stamp.ids, part.start, part.end - part.start, offset];
        match identity(&file.build_id).filter(|_| mode == misc::USER && has_build_id) {
            Some(identity) => {
                let words = [&words[..], &identity, &[READ_AND_EXECUTE]].concat();
                put(kind::MMAP2, mode | misc::MMAP_BUILD_ID, &words, Some(name), stamp, emit)
            }
            None => put(kind::MMAP, mode, &words, Some(name), stamp, emit),
        }
    }
}

/// A mapping's protection, with its flags above: it is private.
const READ_AND_EXECUTE: u64 = 5 | 2 << 32;

/// A build id as a mapping holds it. Without it, a reader would take names from whatever file has
/// the mapping's path on its own machine.
fn identity(build_id: &[u8]) -> Option<[u64; 3]> {
    let mut bytes = [0; 24];
    bytes[0] = build_id.len() as u8;
    bytes.get_mut(4..4 + build_id.len())?.copy_from_slice(build_id);
    (!build_id.is_empty()).then(|| zerocopy::transmute!(bytes))
}

fn write_alias(kernel: &Binary, alias: &Alias, stamp: Stamp, emit: Emit<'_>) -> Result<()> {
    let Some(offset) = kernel.offset_of_address(alias.link_address) else { return Ok(()) };
    let (path, words) =
        (std::path::absolute(&kernel.path)?, [stamp.ids, alias.start, alias.len, offset]);
    put(kind::MMAP, misc::USER, &words, Some(path.as_os_str().as_bytes()), stamp, emit)
}

/// Writes as much of the file's code as lies `within` these addresses.
fn write_segments(
    binary: &Binary,
    bias: u64,
    within: Range<u64>,
    stamp: Stamp,
    emit: Emit<'_>,
) -> Result<()> {
    let path = std::path::absolute(&binary.path)?;
    for segment in binary.segments.iter().filter(|segment| segment.executable) {
        let address = segment.address.wrapping_add(bias);
        let start = address.max(within.start);
        let end = address.saturating_add(segment.size).min(within.end);
        if start < end {
            let words =
                [stamp.ids, start, end - start, segment.offset.wrapping_add(start - address)];
            put(kind::MMAP, misc::USER, &words, Some(path.as_os_str().as_bytes()), stamp, emit)?;
        }
    }
    Ok(())
}
