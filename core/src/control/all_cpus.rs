//! Starts and stops every CPU with one call.

use super::engine::Engine;
use crate::error::Error;

impl dyn Engine + '_ {
    #[inline]
    pub fn start_all(&self, cpu: usize) -> Result<(), Error> {
        self.start(cpu, false)?;
        self.take_failure();
        let others = (0..self.buffers().cpus()).filter(|other| *other != cpu);
        others.for_each(|other| self.request(other, true));
        Ok(())
    }

    pub fn stop_all(&self, cpu: usize) -> Result<(), Error> {
        (0..self.buffers().cpus()).for_each(|each| self.request(each, false));
        self.stop(cpu);
        self.take_failure().map_or(Ok(()), Err)
    }

    #[inline]
    pub fn poll(&self, cpu: usize) {
        if !self.take_request(cpu) {
            return;
        }
        match self.start_session(cpu, false) {
            Ok(()) | Err(Error::Started { .. }) => {}
            Err(error) => {
                // Of two CPUs that fail at once, one is told of.
                let failure = self.buffers().shared().failure.try_lock();
                let _ = failure.map(|mut failure| failure.push(error));
            }
        }
    }

    fn take_failure(&self) -> Option<Error> {
        self.buffers().shared().failure.try_lock()?.pop()
    }
}
