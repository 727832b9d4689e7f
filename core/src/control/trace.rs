//! Reads a [`Controller`]'s trace in the kernel.

use core::fmt;

use super::controller::Controller;
use super::storage::Buffers;
use crate::format::buffer::raw::Segment;
use crate::format::buffer::{Buffer, Cursor, Reader};
use crate::ring::catalog::Pinned;
use crate::ring::snapshot::Snapshot;
use crate::source::driver::Pmu;

/// The records that the buffers held at one moment. Made by [`Controller::trace`].
///
/// While it lives those records stay as they are: a new trace cannot be started, and a flight
/// recorder or stream that is still running counts what it has no room for as lost.
pub struct Trace<const CPUS: usize> {
    names: Option<Pinned<'static>>,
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
        let names = self.names.as_ref().map(|names| names as _);
        Reader::with_names(names, core::array::from_fn(|cpu| buffer(cpu).into()))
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
        let cpus = core::array::from_fn(|cpu| Snapshot::new(self.storage.ring(cpu)?));
        Trace { names: self.storage.catalog().pin(), cpus }
    }
}
