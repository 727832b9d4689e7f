//! Gets a trace out whole: to read in the kernel, or to send away.

use core::fmt;
use core::sync::atomic::Ordering;

use super::Controller;
use crate::format::buffer::{Buffer, Cursor, Reader, Segment};
use crate::format::stream::{Format, PacketWriter};
use crate::ring::{Catalog, Snapshot};
use crate::source::driver::Pmu;

/// The records that the buffers held at one moment. Made by [`Controller::trace`].
///
/// While it lives those records stay as they are: a new trace cannot be started, and a flight
/// recorder or stream that is still running counts what it has no room for as lost.
pub struct Trace<const CPUS: usize> {
    catalog: &'static Catalog,
    cpus: [Option<Snapshot<'static>>; CPUS],
}

impl<const CPUS: usize> Trace<CPUS> {
    /// The buffer of `cpu`, if that CPU has been started.
    pub fn buffer(&self, cpu: usize) -> Option<Buffer<'_>> {
        self.cpus.get(cpu)?.as_ref().map(Snapshot::buffer)
    }

    /// Reads the names, then every CPU's records. It takes about 500 bytes for each CPU.
    pub fn reader(&self) -> Reader<'_, [Cursor<'_>; CPUS]> {
        let buffer = |cpu| self.buffer(cpu).unwrap_or(Buffer::of_records(Segment::default()));
        Reader::with_names(self.catalog.buffer(0), core::array::from_fn(|cpu| buffer(cpu).into()))
    }
}

impl<const CPUS: usize> fmt::Debug for Trace<CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Borrows the buffers for reading, without copying them. Any CPU may call it at any time.
    pub fn trace(&self) -> Trace<CPUS> {
        let cpus = self.storage.cpus.each_ref().map(|state| Snapshot::new(state.ring()));
        Trace { catalog: &self.storage.catalog, cpus }
    }

    /// Sends the whole trace to `sink` as a stream, one packet or line in each call.
    ///
    /// It waits for no lock and no other CPU, so a panic handler can dump a flight recorder with
    /// it. A CPU that has not stopped has no totals. It needs about 6 KiB of stack.
    pub fn write_trace(&self, format: Format, mut sink: impl FnMut(&[u8])) {
        self.write_packets(format, &mut sink);
    }

    /// [`write_trace`](Self::write_trace) in [`Format::Text`], for a console that takes strings.
    /// Each line ends with its line feed.
    pub fn write_text(&self, mut sink: impl FnMut(&str)) {
        self.write_trace(Format::Text, |line| sink(str::from_utf8(line).unwrap_or_default()));
    }

    #[inline(never)]
    fn write_packets(&self, format: Format, sink: &mut dyn FnMut(&[u8])) {
        let mut writer = PacketWriter::new(format, self.storage.run.load(Ordering::Relaxed));
        // Hidden from the compiler, which would repeat the code of the sink and of each step.
        let (sink, steps) = core::hint::black_box((sink, 2 * (CPUS + 1)));
        // The description comes again at the end, for a reader that missed it.
        for step in 0..steps {
            let cpu = (step % (CPUS + 1)).checked_sub(1);
            let snapshot = cpu.and_then(|cpu| Snapshot::new(self.cpus.get(cpu)?.ring()));
            let buffer = match (cpu, &snapshot) {
                (None, _) => self.storage.catalog.buffer(0),
                (_, Some(snapshot)) => snapshot.buffer(),
                (_, None) => continue,
            };
            writer.send(buffer, step <= CPUS || cpu.is_none(), sink);
        }
        sink(writer.end());
    }
}
