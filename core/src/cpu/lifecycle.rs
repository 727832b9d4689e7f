//! Starts and stops one CPU's collection.

use super::hooks::MAX_NOTE_BYTES;
use super::sample::sample_words;
use super::session::Session;
use super::throttle::Throttle;
use crate::config::Config;
use crate::error::Error;
use crate::format::buffer::encode::RecordSink;
use crate::format::buffer::layout::{self, PAGE_WORDS, header, load_pair, size, status};
use crate::format::event::{Event, Flags, MAX_NAME};
use crate::format::pack::Packer;
use crate::format::record::{CpuState, EventInfo, Note, Setup};
use crate::ring::memory::Ring;
use crate::ring::reservation::Reservation;
use crate::ring::word::Word;
use crate::ring::writer::Writer;
use crate::source::driver::{Plan, Pmu};

/// The steps of a start are out of line, so that their stack frames do not add up.
impl<P: Pmu> Session<P> {
    /// Probes this CPU and works out everything that can fail. It changes no register or record.
    #[inline(always)]
    pub(super) fn prepare(&mut self, pmu: &P, config: &Config, pages: usize) -> Result<(), Error> {
        self.probe(pmu, config)?;
        self.assign_counters(pmu, config)?;
        self.add_own_events(config);
        self.size_samples(pmu, config, pages)
    }

    #[inline(never)]
    fn probe(&mut self, pmu: &P, config: &Config) -> Result<(), Error> {
        pmu.probe_into(&mut self.hardware)?;
        if config.counter_events().all(|it| it.rate == 0 && !matches!(it.event, Event::Timer)) {
            pmu.only_count(&mut self.hardware);
        }
        Ok(())
    }

    #[inline(never)]
    fn size_samples(&mut self, pmu: &P, config: &Config, pages: usize) -> Result<(), Error> {
        let hardware_depth = pmu.properties(&self.hardware).branch_depth;
        self.branch_depth = hardware_depth.min(config.options.branch_depth.into()) as u8;

        let followers = self.slots.iter().filter(|slot| slot.rate == 0).count();
        let mut needed = self.pages_needed(config, followers);
        if needed > pages && config.stack_depth() == Config::MAX_STACK_DEPTH {
            // The default depth must not be why a small buffer is refused.
            self.slots.iter_mut().for_each(|slot| slot.stack_depth /= 4);
            needed = self.pages_needed(config, followers);
        }
        let [first, ..] = &self.slots.all;
        self.fits_fast_path = self.sets == 1
            && followers + 1 == self.slots.len()
            && pmu.cycle_counter().is_none_or(|counter| counter == first.assignment.counter)
            && first.flags & (Flags::PC | Flags::TIMEBASE | Flags::LAST_BRANCH) == Flags::PC;

        if pages < needed { Err(Error::BufferTooSmall { pages, needed }) } else { Ok(()) }
    }

    /// Works out the size of each event's samples, and the smallest buffer for them.
    #[inline(never)]
    fn pages_needed(&mut self, config: &Config, followers: usize) -> usize {
        let mut largest = size::ONE_VALUE + size::LIFETIME + size::note(MAX_NOTE_BYTES);
        for slot in self.slots.iter_mut() {
            let words = sample_words(slot, followers, self.branch_depth.into());
            (slot.sample_words, largest) = (words as u16, largest.max(words));
        }
        Writer::minimum_capacity(config.buffer_mode(), largest, self.stop_words())
            .div_ceil(PAGE_WORDS)
    }

    /// The most words of the final counts.
    fn stop_words(&self) -> usize {
        size::ONE_VALUE + usize::from(self.slots.len) * (size::ONE_VALUE + size::TASK_COUNT)
    }

    /// Empties the buffer and describes the new trace in front of it.
    #[inline(never)]
    pub(super) fn begin_trace(
        &mut self,
        pmu: &P,
        ring: Ring<'_>,
        cpu: usize,
        config: &Config,
        pages: usize,
    ) -> Result<(), Error> {
        if !ring.lock() {
            return Err(Error::Busy);
        }
        let descriptor = &ring.descriptor;
        let capacity = pages * PAGE_WORDS;
        let wake_step = capacity / 100 * usize::from(config.options.commit_percent);
        self.writer.reset(ring, config.buffer_mode(), capacity, wake_step);
        self.describe(pmu, ring, config);
        Word::set_pair(&descriptor.started_at, pmu.now());
        descriptor.cpu.set(cpu as u32);
        descriptor.version.set(layout::VERSION);
        descriptor.status.set(status::RUNNING);
        Word::set_magic(&descriptor.magic, &layout::DESCRIPTOR_MAGIC);
        ring.unlock();

        self.enabled = 0;
        for slot in &mut self.slots.all {
            (slot.total, slot.reported, slot.running) = (0, 0, 0);
        }
        Ok(())
    }

    fn describe(&mut self, pmu: &P, ring: Ring<'_>, config: &Config) {
        let (properties, rate) = (pmu.properties(&self.hardware), pmu.ticks_per_second());
        ring.set_header(header::VERSION_AND_ARCH, properties.arch.in_header() << 16);
        ring.set_header(header::TICKS_PER_SECOND, rate as u32);
        ring.set_header(header::TICKS_PER_SECOND + 1, (rate >> 32) as u32);

        let mut out = Reservation::new(&ring.descriptor.description);
        let fields = &mut [0; MAX_NAME + 24];
        put_note(&mut out, fields, &properties);
        put_note(&mut out, fields, &Setup::new(rate, config.buffer_mode()));
        let mut events = config.counter_events();
        for slot in self.slots.with_own() {
            let scratch = &mut [0; 17];
            // The kernel's own events come last, and have the names of their labels.
            let event = events.next().map(|event| pmu.substitute(&self.hardware, *event).event);
            let name = event.map_or(&[][..], |event| event.spell(scratch));
            let info = EventInfo::new(slot.id, slot.rate.into(), slot.flags, name);
            put_note(&mut out, fields, &info);
        }
        ring.descriptor.description_words.set(out.written().unwrap_or(0) as u32);
    }

    /// Goes on with the trace that the last stop ended.
    #[inline(never)]
    pub(super) fn continue_trace(&mut self, pmu: &P, ring: Ring<'_>) {
        ring.descriptor.status.publish(status::RUNNING);
        self.writer.hold_back(ring, self.stop_words());
        self.write_number(ring, load_pair(&ring.descriptor.stopped_at), CpuState::TAG, 0);
        self.write_number(ring, pmu.now(), CpuState::TAG, 1);
        self.running = true;
        // The kernel may have switched tasks meanwhile.
        if self.knows_task() {
            self.switch_task(pmu, ring, self.writer.task());
        }
    }

    /// Programs the counters and leaves them paused.
    #[inline(never)]
    pub(super) fn arm(&mut self, pmu: &P, ring: Ring<'_>, config: &Config) {
        let mut plan = Plan { interrupts: true, ..Plan::default() };
        for slot in self.slots.iter_mut() {
            plan.counters |= slot.assignment.bit();
            if slot.flags.contains(Flags::LAST_BRANCH) {
                plan.branches |= slot.flags & (Flags::OS | Flags::USER);
            }
            slot.due = if slot.rate == 0 { u64::MAX } else { slot.total + u64::from(slot.rate) };
            slot.at_switch = slot.total;
        }
        let rate = pmu.ticks_per_second();
        let assumed = if rate == 0 { P::LEAST_TICKS_PER_SECOND } else { rate };
        self.throttle = Throttle::new(config.options.max_sample_rate, assumed, pmu.now());
        if self.writer.streams() {
            self.commit_ticks = config.options.commit_ticks(rate);
            self.commit_at = pmu.now().saturating_add(self.commit_ticks);
        }
        self.writer.hold_back(ring, self.stop_words());
        pmu.begin(&mut self.hardware, plan);
        self.set = 0;
        self.schedule(pmu, Some(self.set));
        self.running = true;
        self.fast_path_opened_at = None;
        self.accounted_at = pmu.now();
    }

    /// Releases the paused counters.
    #[inline(never)]
    pub(super) fn disarm(&mut self, pmu: &P) {
        self.interrupt.time = pmu.now();
        self.account_time(self.interrupt.time);
        self.schedule(pmu, None);
        pmu.end(&mut self.hardware);
        self.running = false;
    }

    /// Writes the final counts, and marks the trace as stopped.
    #[inline(never)]
    pub(super) fn end_trace(&mut self, pmu: &P, ring: Ring<'_>) {
        let time = self.accounted_at;
        self.writer.hold_back(ring, 0);
        let mut out = self.writer.reserve(ring, self.stop_words(), time);
        out.time(time);
        self.put_counts(pmu, &mut out, true);
        if self.knows_task() {
            self.end_turn(pmu, &mut out);
        }
        let _ = self.writer.commit(ring, &out);
        // The descriptor has room for the totals however full the buffer is.
        let descriptor = &ring.descriptor;
        self.slots.own_mut().iter_mut().for_each(|slot| slot.running = self.enabled);
        for (words, slot) in descriptor.totals.iter().zip(self.slots.with_own()) {
            words.event.set(slot.id.0.into());
            Word::set_pair(&words.count, slot.total);
            Word::set_pair(&words.running, slot.running);
        }
        descriptor
            .totals
            .get(self.slots.with_own().len())
            .into_iter()
            .for_each(|end| end.event.set(0));
        Word::set_pair(&descriptor.enabled, self.enabled);
        Word::set_pair(&descriptor.stopped_at, time);
        descriptor.status.publish(status::STOPPED);
        self.writer.request_drain(ring);
    }
}

fn put_note<N: Note>(out: &mut Reservation<'_>, scratch: &mut [u8], note: &N) {
    out.note(N::TAG, Packer::pack(scratch, |fields| note.pack(fields)).unwrap_or_default());
}
