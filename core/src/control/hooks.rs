//! What a kernel tells the trace about itself.

use core::ops::Range;

use super::Controller;
use crate::cpu::MAX_NOTE_BYTES;
use crate::error::Error;
use crate::format::pack::Packer;
use crate::format::record::{Gauge, Image, Kernel, Marker, Note, TaskName};
use crate::source::driver::Pmu;

const MAX_TEXT: usize = 128;
const MAX_BUILD_ID: usize = 64;

/// At most [`MAX_TEXT`] bytes of `text`, ending on a character.
fn clip(text: &str) -> &[u8] {
    text.as_bytes().get(..text.floor_char_boundary(MAX_TEXT)).unwrap_or_default()
}

fn clip_build_id(build_id: &[u8]) -> &[u8] {
    build_id.get(..MAX_BUILD_ID).unwrap_or(build_id)
}

fn packed<N: Note, T>(note: &N, take: impl FnOnce(u8, &[u8]) -> T) -> T {
    let mut bytes = [0; MAX_NOTE_BYTES];
    let mut fields = Packer::new(&mut bytes);
    note.pack(&mut fields);
    take(N::TAG, fields.finish().unwrap_or_default())
}

/// Text is cut to 128 bytes.
impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Says that `task` runs on `cpu` from now on. Call it from the scheduler, started or not.
    ///
    /// Samples then carry their task, and each task gets exact counts. `u64::MAX` means no task.
    pub fn switch_task(&self, cpu: usize, task: u64) {
        crate::linked::TASKS.use_if(true);
        self.record(cpu, |this, state, session| session.switch_task(&this.pmu, state.ring(), task));
    }

    /// Marks this moment on `cpu` with `text`. Any context may call it.
    pub fn marker(&self, cpu: usize, text: &str) {
        packed(&Marker::new(clip(text)), |tag, fields| self.write_note(cpu, tag, fields));
    }

    /// Records a reading of a value of the kernel's own, such as its free pages. Any context may
    /// call it.
    pub fn gauge(&self, cpu: usize, name: &str, value: i64) {
        packed(&Gauge::new(clip(name), value), |tag, fields| self.write_note(cpu, tag, fields));
    }

    /// Names `task`, from now on and in later traces.
    ///
    /// Names go into a catalog of 16 KiB, under a spin lock, so do not call this or the two
    /// `declare` functions from an interrupt handler. Once the catalog is full, names go into the
    /// buffer of `cpu`, the caller's, and last only as long as its records do.
    ///
    /// # Errors
    /// [`Error::CatalogFull`] if neither has room.
    pub fn name_task(&self, cpu: usize, task: u64, name: &str) -> Result<(), Error> {
        packed(&TaskName::new(task, clip(name)), |tag, fields| self.declare(cpu, tag, fields))
    }

    /// Says that the ELF file `name` is loaded at `range`, with its lowest segment first.
    ///
    /// `space` is a user program's [address space](crate::Context::space), or `None` for a module
    /// of the kernel. `build_id` may be empty. It is stored as [`name_task`](Self::name_task) says.
    pub fn declare_image(
        &self,
        cpu: usize,
        space: Option<u64>,
        range: Range<u64>,
        name: &str,
        build_id: &[u8],
    ) -> Result<(), Error> {
        let len = range.end.saturating_sub(range.start);
        let image = Image::new(space, range.start, len, None, clip(name), clip_build_id(build_id));
        packed(&image, |tag, fields| self.declare(cpu, tag, fields))
    }

    /// Says that the kernel runs `load_bias` bytes above the addresses that it was linked at, and
    /// gives its GNU build id, which may be empty.
    pub fn declare_kernel(&self, load_bias: u64, build_id: &[u8]) -> Result<(), Error> {
        let kernel = Kernel::new(load_bias, clip_build_id(build_id));
        let stored =
            packed(&kernel, |tag, fields| self.storage.catalog.append(self.pmu.now(), tag, fields));
        if stored { Ok(()) } else { Err(Error::CatalogFull) }
    }

    fn declare(&self, cpu: usize, tag: u8, fields: &[u8]) -> Result<(), Error> {
        let stored = self.storage.catalog.append(self.pmu.now(), tag, fields)
            || self.write_note(cpu, tag, fields);
        if stored { Ok(()) } else { Err(Error::CatalogFull) }
    }

    fn write_note(&self, cpu: usize, tag: u8, fields: &[u8]) -> bool {
        let written = self.record(cpu, |this, state, session| {
            session.running && session.write_note(state.ring(), this.pmu.now(), tag, fields)
        });
        written.unwrap_or(false)
    }

    /// Runs `write`, or counts its record as lost if this has interrupted another call.
    fn record<T>(
        &self,
        cpu: usize,
        write: impl FnOnce(&Self, &super::PerCpu<P, PAGES>, &mut super::Session<P>) -> T,
    ) -> Option<T> {
        let result = self.with_session(cpu, |state, session| Ok(write(self, state, session)));
        if let (Err(_), Some(state)) = (&result, self.storage.cpus.get(cpu)) {
            state.deferred.leave_loss();
        }
        result.ok()
    }
}
