//! The times at which each CPU's records may be missing. No length is measured across one.

use std::collections::BTreeMap;

use perfmon_core::record::{Data, Record};

use crate::trace::description::Description;

/// The first and last time of each gap, in order and apart.
#[derive(Default)]
struct Times(Vec<(u64, u64)>);

impl Times {
    /// `from` is no earlier than that of the gap before.
    fn add(&mut self, from: u64, to: u64) {
        match self.0.last_mut() {
            Some((_, end)) if from <= *end => *end = to.max(*end),
            _ => self.0.push((from, to)),
        }
    }

    fn lie_between(&self, from: u64, to: u64) -> bool {
        let first = self.0.partition_point(|(_, end)| *end <= from);
        self.0.get(first).is_some_and(|(start, _)| *start < to)
    }
}

#[derive(Default)]
struct Cpu {
    gaps: Times,
    /// Its last two times.
    last: [u64; 2],
    /// The start of a gap that lasts until its next record.
    open: Option<u64>,
    /// How many holes the input had at its last record.
    holes: u64,
}

#[derive(Default)]
pub struct Gaps {
    cpus: BTreeMap<Option<u32>, Cpu>,
    holes: u64,
    any_cpu: Times,
}

impl Gaps {
    pub fn new(description: &Description) -> Self {
        let mut this = Self::default();
        for (cpu, started) in
            description.cpus_started.iter().filter(|_| description.source.is_embedded)
        {
            let cpu = this.cpus.entry(Some(*cpu)).or_default();
            cpu.gaps.add(0, *started);
            cpu.last = [*started; 2];
        }
        this
    }

    /// Takes the trace's data in order, and says whether a gap comes just before `record`.
    pub fn add(&mut self, record: &Record<'_>, description: &Description) -> bool {
        if let Data::Hole(_) = record.data {
            self.holes += 1;
            return false;
        }
        let cpu = self.cpus.entry(record.cpu).or_default();
        let [second_last, last] = cpu.last;
        if std::mem::replace(&mut cpu.holes, self.holes) != self.holes {
            cpu.open.get_or_insert(last);
        }
        match record.data {
            // A call that was lost to the one that it interrupted may have come before that's time.
            Data::Loss(loss) if loss.others != 0 || !description.source.is_embedded => {
                cpu.open = Some(cpu.open.map_or(second_last, |open| open.min(second_last)));
                false
            }
            Data::Loss(_) => false,
            Data::CpuState(state) if !state.online => {
                cpu.open.get_or_insert(last.max(record.time));
                false
            }
            _ => {
                if record.time > last {
                    cpu.last = [last, record.time];
                }
                cpu.open.take().inspect(|from| cpu.gaps.add(*from, record.time)).is_some()
            }
        }
    }

    /// Ends the input. A kernel's CPU may have gone on after its last record.
    pub fn finish(&mut self, description: &Description) {
        for cpu in self.cpus.values_mut() {
            let end = description.source.is_embedded.then_some(cpu.last[1]);
            cpu.open.or(end).inspect(|from| cpu.gaps.add(*from, u64::MAX));
        }
        let mut all: Vec<_> = self.cpus.values().flat_map(|cpu| &cpu.gaps.0).collect();
        all.sort_unstable();
        all.into_iter().for_each(|(from, to)| self.any_cpu.add(*from, *to));
    }

    /// For damage that has no place.
    pub fn cover_all(&mut self) {
        self.cpus.values_mut().for_each(|cpu| cpu.gaps = Times(vec![(0, u64::MAX)]));
    }

    pub fn on_cpu(&self, cpu: Option<u32>, from: u64, to: u64) -> bool {
        self.cpus.get(&cpu).is_some_and(|cpu| cpu.gaps.lie_between(from, to))
    }

    pub fn on_any_cpu(&self, from: u64, to: u64) -> bool {
        self.any_cpu.lie_between(from, to)
    }
}
