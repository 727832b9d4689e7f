//! A trace to be pulled, for a kernel that offers it as a file.

use core::fmt;

use super::controller::Controller;
use super::engine::Engine;
use super::profiler::{Lent, Profiler};
use super::storage::Buffers;
use super::whole_trace::WholeTrace;
use crate::error::Error;
use crate::format::stream::Format;
use crate::source::driver::Pmu;

/// The bytes that `write_trace` would send, to be read at any pace. Made by
/// [`Profiler::trace_bytes`].
///
/// While it is in a CPU's records, those stay as they are, as with a [`Trace`](crate::Trace).
pub struct TraceBytes<'a> {
    trace: WholeTrace<'a>,
    /// It comes last, so that it is dropped after what borrows the memory.
    _lent: Option<Lent<'a>>,
}

impl Profiler {
    /// Opens the whole trace for reading. A trace that is streamed is pulled with a
    /// [`Drain`](crate::Drain) instead, whose sink may take any number of bytes.
    ///
    /// # Errors
    /// [`Error::Busy`] if the trace is being sent twice already.
    #[allow(unsafe_code)]
    pub fn trace_bytes(&self, format: Format) -> Result<TraceBytes<'_>, Error> {
        let lent = self.engine(0)?;
        let engine: *const dyn Engine = &*lent;
        // SAFETY: the engine is in the lent memory, which stays until `lent` is dropped.
        let buffers = unsafe { &*engine }.buffers();
        TraceBytes::new(buffers, format, Some(lent))
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Opens the whole trace for reading, as [`Profiler::trace_bytes`] does.
    pub fn trace_bytes(&self, format: Format) -> Result<TraceBytes<'static>, Error> {
        TraceBytes::new(self.storage, format, None)
    }
}

impl<'a> TraceBytes<'a> {
    fn new(
        buffers: &'a dyn Buffers,
        format: Format,
        lent: Option<Lent<'a>>,
    ) -> Result<Self, Error> {
        Ok(Self { trace: WholeTrace::new(buffers, format).ok_or(Error::Busy)?, _lent: lent })
    }

    /// Fills `out` with the next bytes, and returns how many. Fewer than it holds mean the end.
    pub fn read(&mut self, out: &mut [u8]) -> usize {
        let mut filled = 0;
        while let Some(free @ [_, ..]) = out.get_mut(filled..)
            && let unsent @ [_, ..] = self.trace.unsent()
        {
            let len = free.iter_mut().zip(unsent).map(|(slot, byte)| *slot = *byte).count();
            self.trace.mark_sent(len);
            filled += len;
        }
        filled
    }
}

impl fmt::Debug for TraceBytes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TraceBytes").finish_non_exhaustive()
    }
}
