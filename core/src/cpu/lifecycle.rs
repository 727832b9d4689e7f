//! Starts and stops one CPU's collection.

use super::hooks::MAX_NOTE_BYTES;
use super::sample::sample_words;
use super::{Session, Throttle, used};
use crate::config::Config;
use crate::error::Error;
use crate::format::buffer::layout::{self, PAGE_WORDS, header, load_pair, size, status};
use crate::format::event::Flags;
use crate::format::pack::Packer;
use crate::format::record::{CpuState, EventInfo, Note, Setup};
use crate::linked;
use crate::ring::{Out, Ring, Word, Writer, note_words};
use crate::source::context::Context;
use crate::source::driver::{Plan, Pmu};
use crate::source::unwind::NoStack;

impl<P: Pmu> Session<P> {
    /// Probes this CPU and works out everything that can fail. It changes no register or record.
    pub fn prepare(&mut self, pmu: &P, config: &Config, pages: usize) -> Result<(), Error> {
        self.hardware = pmu.probe()?;
        self.encode_events(pmu, config)?;
        self.assign_counters(config)?;
        let hardware_depth = pmu.properties(&self.hardware).branch_depth;
        self.branch_depth = hardware_depth.min(config.options.branch_depth.into()) as u8;

        let followers =
            used(&mut self.slots, self.len).iter().filter(|slot| slot.rate == 0).count();
        let mut largest = size::ONE_VALUE + note_words(MAX_NOTE_BYTES);
        for slot in used(&mut self.slots, self.len) {
            let words = sample_words(slot, followers, self.branch_depth);
            (slot.sample_words, largest) = (words as u32, largest.max(words));
        }
        let [first, ..] = &self.slots;
        self.plain = self.rounds == 1
            && followers + 1 == self.len
            && pmu.cycle_counter().is_none_or(|counter| counter == first.counter)
            && first.flags & (Flags::PC | Flags::TIMEBASE | Flags::LAST_BRANCH) == Flags::PC;

        let needed = Writer::minimum_capacity(config.buffer_mode(), largest, self.stop_words());
        let needed = needed.div_ceil(PAGE_WORDS);
        if pages < needed { Err(Error::BufferTooSmall { pages, needed }) } else { Ok(()) }
    }

    fn stop_words(&self) -> usize {
        self.switch_words() + self.len * size::ONE_VALUE + size::LOSS
    }

    /// Empties the buffer and describes the new trace in front of it.
    pub fn begin_trace(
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
        for slot in used(&mut self.slots, self.len) {
            (slot.total, slot.reported, slot.running) = (0, 0, 0);
        }
        Ok(())
    }

    fn describe(&mut self, pmu: &P, ring: Ring<'_>, config: &Config) {
        let (properties, rate) = (pmu.properties(&self.hardware), pmu.ticks_per_second());
        ring.set_header(header::VERSION_AND_ARCH, properties.arch.in_header() << 16);
        ring.set_header(header::TICKS_PER_SECOND, rate as u32);
        ring.set_header(header::TICKS_PER_SECOND + 1, (rate >> 32) as u32);

        let mut out = Out { words: &ring.descriptor.description, at: 0 };
        let fields = &mut [0; crate::format::event::MAX_NAME + 24];
        put_note(&mut out, fields, &properties);
        put_note(&mut out, fields, &Setup::new(rate, config.buffer_mode()));
        for (slot, event) in self.slots.iter().zip(config.events()) {
            let scratch = &mut [0; 17];
            let name = pmu.substitute(&self.hardware, event.as_linked()).event.spell(scratch);
            put_note(
                &mut out,
                fields,
                &EventInfo::new(slot.id, slot.rate.into(), slot.flags, name),
            );
        }
        ring.descriptor.description_words.set(out.at as u32);
    }

    /// Goes on with the trace that the last stop ended.
    pub fn continue_trace(&mut self, pmu: &P, ring: Ring<'_>) {
        ring.descriptor.status.publish(status::RUNNING);
        self.writer.hold_back(self.stop_words());
        self.write_number(ring, load_pair(&ring.descriptor.stopped_at), CpuState::TAG, 0);
        self.write_number(ring, pmu.now(), CpuState::TAG, 1);
        self.running = true;
        // The kernel may have switched tasks meanwhile.
        if self.knows_task() {
            self.switch_task(pmu, ring, self.writer.task());
        }
    }

    /// Programs the counters and leaves them paused.
    pub fn arm(&mut self, pmu: &P, config: &Config) {
        let mut plan = Plan { interrupts: true, ..Plan::default() };
        for slot in used(&mut self.slots, self.len) {
            plan.counters |= 1u64.wrapping_shl(slot.counter);
            if slot.flags.as_linked().contains(Flags::LAST_BRANCH) {
                plan.branches |= slot.flags & (Flags::OS | Flags::USER);
            }
            slot.due = if slot.rate == 0 { u64::MAX } else { slot.total + u64::from(slot.rate) };
            slot.at_switch = slot.total;
        }
        let rate = pmu.ticks_per_second();
        self.throttle = Throttle::new(config.options.max_sample_rate, rate, pmu.now());
        if self.writer.streams() {
            self.commit_ticks = config.options.commit_ticks(rate);
            self.commit_at = pmu.now().saturating_add(self.commit_ticks);
        }
        self.writer.hold_back(self.stop_words());
        pmu.begin(&mut self.hardware, plan);
        self.round = 0;
        self.mount_round(pmu, 1);
        self.running = true;
        self.short_path_opened_at = None;
        self.accounted_at = pmu.now();
    }

    /// Releases the paused counters and writes the final counts. `interrupted` says where an
    /// overflow interrupt has landed since they were paused, if one has.
    #[inline(never)]
    pub fn finish(&mut self, pmu: &P, ring: Ring<'_>, interrupted: impl Fn() -> Option<Context>) {
        let time = pmu.now();
        self.account_time(time);
        self.mount_round(pmu, 0);
        pmu.end(&mut self.hardware);
        self.running = false;

        if let Some(context) = interrupted() {
            (self.interrupt.context, self.interrupt.time) = (context, time);
            (0..linked::events(self.len)).for_each(|index| self.write_last_sample(ring, index));
        }
        self.writer.hold_back(0);
        let words = self.stop_words() - size::LOSS - size::ONE_VALUE;
        if self.writer.reserve(ring, words, time) {
            let mut out = self.writer.out(ring);
            out.time(time);
            out.at = self.put_counts(pmu, ring, out.at, true);
            if self.knows_task() {
                self.end_turn(pmu, &mut out);
            }
            self.writer.commit(ring, out.at);
        }
        self.store_totals(ring, time);
        self.writer.request_drain(ring);
    }

    /// The counters are gone, so it has no branches, and its followers are left to the final counts.
    fn write_last_sample(&mut self, ring: Ring<'_>, index: usize) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        let (periods @ 1.., words) = (slot.take_periods(slot.total), slot.sample_words) else {
            return;
        };
        if !self.writer.reserve(ring, words as usize, self.interrupt.time) {
            return self.writer.lose(ring, 1, 0);
        }
        let end = self.put_sample::<NoStack>(ring, index, periods, None);
        self.writer.commit(ring, end);
    }

    /// The descriptor has room for these however full the buffer is.
    fn store_totals(&self, ring: Ring<'_>, time: u64) {
        let descriptor = &ring.descriptor;
        for (index, (words, slot)) in descriptor.totals.iter().zip(&self.slots).enumerate() {
            words.event.set(if index < self.len { slot.id.0.into() } else { 0 });
            Word::set_pair(&words.count, slot.total);
            Word::set_pair(&words.running, slot.running);
        }
        Word::set_pair(&descriptor.enabled, self.enabled);
        Word::set_pair(&descriptor.stopped_at, time);
        descriptor.status.publish(status::STOPPED);
    }
}

fn put_note<N: Note>(out: &mut Out<'_>, scratch: &mut [u8], note: &N) {
    let mut fields = Packer::new(scratch);
    note.pack(&mut fields);
    out.note(N::TAG, fields.finish().unwrap_or_default());
}
