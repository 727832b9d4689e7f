//! When a kernel's samples came, against when they were due. The warnings judge this.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use perfmon_core::record::{Data, Record, Sample, Total};
use perfmon_core::{EventId, Flags};

use crate::trace::description::Description;

/// A sample is held up if it comes this fraction of a period after its neighbours' rhythm, and at
/// least a microsecond, which no cache miss takes.
const HELD_UP_FRACTION: u64 = 64;
/// Gaps that agree in this many leading bits count as equal.
const GAP_BITS: u32 = 7;

/// The samples of one stack.
#[derive(Clone, Copy, Default)]
pub struct StackTiming {
    /// Those that came less than a period late.
    pub on_time: u64,
    /// Those of them that were held up for a part of a period.
    pub held_up: u64,
    /// Their weight, had none been late.
    pub due_weight: u64,
    /// The gaps before them.
    pub gaps: Gaps,
}

/// Some gaps between samples, in the clock's ticks.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    pub count: u64,
    pub ticks: u64,
}

impl Gaps {
    fn add(&mut self, ticks: u64) {
        (self.count, self.ticks) = (self.count + 1, self.ticks.saturating_add(ticks));
    }

    pub fn mean(&self) -> u64 {
        self.ticks / self.count.max(1)
    }
}

/// Samples that weigh more periods than throttling explains.
#[derive(Clone, Copy, Default)]
pub struct LateSamples {
    pub weight: u64,
    /// The part of the weight that is beyond what was due.
    pub excess: u64,
    /// The longest delay in periods, and in the clock's ticks if that is known.
    pub longest: (u64, Option<u64>),
}

/// One event's samples on one CPU.
#[derive(Default)]
pub struct Series {
    /// These three are of all samples, whatever the filter.
    pub samples: u64,
    pub weight: u64,
    pub total: Option<Total>,
    /// For how long before each stop there was neither a sample nor a loss.
    pub silent_ticks: u64,
    pub late: LateSamples,
    /// The timer's gaps that nothing in the trace explains, by their rounded length.
    pub gaps: BTreeMap<u64, Gaps>,
    rate: u64,
    /// It counts in kernel and user mode, so its periods follow the clock.
    pub counts_always: bool,
    /// The throttle's factor when the next sample was set up, unless a loss has hidden it.
    armed_factor: Option<u64>,
    last: Option<LastSample>,
}

#[derive(Clone, Copy)]
struct LastSample {
    time: u64,
    /// The gap before it and its stack, if it is in view and weighs one period.
    regular: Option<(u64, usize)>,
}

impl Series {
    /// The median gap.
    pub fn usual_gap(&self) -> Option<u64> {
        let mut ahead = self.gaps.values().map(|gaps| gaps.count).sum::<u64>().div_ceil(2);
        let median = self.gaps.values().find(|gaps| {
            ahead = ahead.saturating_sub(gaps.count);
            ahead == 0
        });
        median.map(Gaps::mean).filter(|gap| *gap != 0)
    }
}

pub struct CpuTiming {
    pub events: Vec<(EventId, Series)>,
    pub lost_samples: u64,
    /// Lost records may have told of throttling, or their number is not known.
    pub has_vague_loss: bool,
    pub largest_factor: u64,
    /// The throttle has ended sampling.
    pub gave_up: bool,
    /// Periods for each sample. After a loss it is `None`, as the change may be what was lost.
    factor: Option<u64>,
    /// Since when a sample would have been seen, where that is not the trace's start.
    watched_since: Option<u64>,
}

#[derive(Default)]
pub struct Timing {
    pub cpus: HashMap<Option<u32>, CpuTiming>,
    /// By the index of the stack.
    stacks: Vec<StackTiming>,
    /// Samples with interrupts masked, whatever the filter.
    pub masked: u64,
    microsecond: u64,
}

impl Timing {
    pub fn new(description: &Description) -> Self {
        let microsecond = match description.ticks_per_second {
            0 => u64::MAX,
            rate => rate.div_ceil(1_000_000).max(2),
        };
        Self { microsecond, ..Self::default() }
    }

    pub fn of_stack(&self, stack: usize) -> StackTiming {
        self.stacks.get(stack).copied().unwrap_or_default()
    }

    /// The series of `event`, by CPU.
    pub fn series(&self, event: EventId) -> Vec<(Option<u32>, &CpuTiming, &Series)> {
        let all = self.cpus.iter().filter_map(|(number, cpu)| {
            Some((*number, cpu, &cpu.events.iter().find(|(id, _)| *id == event)?.1))
        });
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|(number, ..)| *number);
        all
    }

    /// `stack` is the index of the sample's stack, if the filter let it through.
    #[inline]
    pub fn add_sample(
        &mut self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        stack: Option<usize>,
        description: &Description,
    ) {
        self.masked += u64::from(sample.masked);
        let cpu = self.cpus.entry(record.cpu).or_default();
        let factor = cpu.factor;
        let series = cpu.series(sample.event, description);
        series.samples += 1;
        series.weight = series.weight.saturating_add(sample.weight);
        let Some(periods) = sample.weight.checked_div(series.rate) else { return };

        // A new factor holds from the sample after next. A hidden one is the least weight since.
        let armed = series.armed_factor.unwrap_or(periods);
        let due = armed.max(factor.unwrap_or(1)).max(1);
        series.armed_factor = factor.or(Some(armed.min(periods)));
        let last = series.last.filter(|_| series.counts_always);
        let gap = last.map(|last| record.time.saturating_sub(last.time));
        let regular = gap.zip(stack).filter(|_| periods == 1);
        series.last = Some(LastSample { time: record.time, regular });

        let Some(stack) = stack else { return };
        if self.stacks.len() <= stack {
            self.stacks.resize(stack + 1, StackTiming::default());
        }
        let (timing, due_weight) = (&mut self.stacks[stack], due.saturating_mul(series.rate));
        timing.due_weight = timing.due_weight.saturating_add(due_weight.min(sample.weight));
        if periods / 2 >= due {
            let (late, delay) = (&mut series.late, periods - due);
            late.weight = late.weight.saturating_add(sample.weight);
            late.excess = late.excess.saturating_add(sample.weight - due_weight);
            late.longest = late.longest.max((delay, gap.map(|gap| gap - gap / periods * due)));
        } else {
            timing.on_time += 1;
        }

        let Some((gap, _)) = regular else { return };
        if sample.event == EventId::TIMER {
            timing.gaps.add(gap);
            let dropped_bits = (u64::BITS - gap.leading_zeros()).saturating_sub(GAP_BITS);
            series.gaps.entry(gap >> dropped_bits << dropped_bits).or_default().add(gap);
        }
        // Samples are due in a fixed rhythm, so a delay lengthens one gap and shortens the next.
        if let Some((gap_before, last_stack)) = last.and_then(|last| last.regular) {
            let delay = gap_before.saturating_sub(gap) / 2;
            let least = (gap.midpoint(gap_before) / HELD_UP_FRACTION).max(self.microsecond);
            self.stacks[last_stack].held_up += u64::from(delay >= least);
        }
    }

    pub fn add_other(&mut self, record: &Record<'_>, description: &Description) {
        let cpu = self.cpus.entry(record.cpu).or_default();
        match record.data {
            Data::Throttle(throttle) => {
                cpu.factor = Some(throttle.factor);
                cpu.largest_factor = cpu.largest_factor.max(throttle.factor);
                cpu.gave_up |= throttle.factor == 0;
            }
            Data::Loss(loss) => {
                cpu.lost_samples = cpu.lost_samples.saturating_add(loss.samples);
                cpu.has_vague_loss |= loss.others != 0 || loss.samples == 0;
                cpu.restart(None, None);
            }
            Data::CpuState(state) if state.online => cpu.restart(Some(1), Some(record.time)),
            Data::CpuState(_) => {
                let since = cpu.watched_since;
                cpu.events.iter_mut().for_each(|(_, series)| series.stop(record.time, since));
                cpu.watched_since = None;
            }
            Data::Total(total) => {
                let since = cpu.watched_since;
                let series = cpu.series(total.event, description);
                series.stop(record.time, since);
                series.total = Some(total);
            }
            _ => {}
        }
    }
}

impl Series {
    fn stop(&mut self, time: u64, watched_since: Option<u64>) {
        let since = self.last.take().map(|last| last.time).or(watched_since).unwrap_or(time);
        self.silent_ticks = self.silent_ticks.saturating_add(time.saturating_sub(since));
    }
}

impl Default for CpuTiming {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            lost_samples: 0,
            has_vague_loss: false,
            largest_factor: 1,
            gave_up: false,
            factor: Some(1),
            watched_since: None,
        }
    }
}

impl CpuTiming {
    fn series(&mut self, id: EventId, description: &Description) -> &mut Series {
        let index = self.events.iter().position(|(known, _)| *known == id).unwrap_or_else(|| {
            let event = description.event(id);
            let counts_always =
                event.flags.contains(Flags::OS) == event.flags.contains(Flags::USER);
            let (rate, armed_factor) = (event.rate, self.factor);
            self.events
                .push((id, Series { rate, counts_always, armed_factor, ..Series::default() }));
            self.events.len() - 1
        });
        &mut self.events[index].1
    }

    /// Samples may be missing before this point, for a reason that the trace gives.
    fn restart(&mut self, factor: Option<u64>, watched_since: Option<u64>) {
        (self.factor, self.watched_since) = (factor, watched_since);
        for (_, series) in &mut self.events {
            (series.armed_factor, series.last) = (factor, None);
        }
    }
}
