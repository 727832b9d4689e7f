//! The handle of a streamed trace.

use core::fmt;

use super::controller::Controller;
use super::engine::Engine;
use super::profiler::{Lent, Profiler};
use super::streaming::DrainStatus;
use crate::error::Error;
use crate::format::stream::Format;
use crate::source::driver::Pmu;
use crate::source::timer::Timer;

/// The one reader of a trace in [`BufferMode::Stream`](crate::BufferMode::Stream). It may run on
/// any CPU, and never makes an interrupt wait.
///
/// [`Profiler::drain`] makes a `Drain<'_>`. The other parameters are those of a [`Controller`].
pub struct Drain<'a, P: Pmu + 'static = Timer, const CPUS: usize = 0, const PAGES: usize = 0> {
    owner: Owner<'a, P, CPUS, PAGES>,
    closed: bool,
}

enum Owner<'a, P: Pmu + 'static, const CPUS: usize, const PAGES: usize> {
    Controller(&'a Controller<P, CPUS, PAGES>),
    Profiler(Lent<'a>),
}

impl Profiler {
    /// Opens the stream of the trace that [`create`](Self::create) set up. If an earlier drain was
    /// dropped before the end, this one goes on where that one stopped.
    ///
    /// # Errors
    /// If that trace is not in [`BufferMode::Stream`](crate::BufferMode), or has a drain already.
    pub fn drain(&self, format: Format) -> Result<Drain<'_>, Error> {
        let engine = self.engine(0)?;
        engine.open_stream(format)?;
        Ok(Drain { owner: Owner::Profiler(engine), closed: false })
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Opens the stream of the trace, as [`Profiler::drain`] does.
    pub fn drain(&self, format: Format) -> Result<Drain<'_, P, CPUS, PAGES>, Error> {
        self.engine(0)?.open_stream(format)?;
        Ok(Drain { owner: Owner::Controller(self), closed: false })
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Drain<'_, P, CPUS, PAGES> {
    /// Sends the records that are due: those past the [commit](crate::Config::set_commit) level
    /// or deadline. It visits each CPU once, so it returns however fast they write.
    ///
    /// `sink` is offered the rest of one packet or line, and returns how many bytes it took. When
    /// it takes none, this returns at once.
    pub fn poll(&mut self, mut sink: impl FnMut(&[u8]) -> usize) -> DrainStatus {
        self.engine().poll_stream(self.closed, &mut sink)
    }

    /// Says that no CPU will be started again. Once all have stopped, [`poll`](Self::poll) sends
    /// the rest, with the totals, and returns [`DrainStatus::Done`].
    pub fn close(&mut self) {
        self.closed = true;
    }

    fn engine(&self) -> &dyn Engine {
        match &self.owner {
            Owner::Controller(controller) => *controller,
            Owner::Profiler(engine) => &**engine,
        }
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Drop for Drain<'_, P, CPUS, PAGES> {
    fn drop(&mut self) {
        self.engine().release_stream();
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> fmt::Debug for Drain<'_, P, CPUS, PAGES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drain").field("closed", &self.closed).finish_non_exhaustive()
    }
}
