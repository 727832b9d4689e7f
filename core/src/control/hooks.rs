//! What a kernel tells the trace about itself.

use core::ops::Range;

use super::engine::Engine;
use crate::cpu::MAX_NOTE_BYTES;
use crate::error::Error;
use crate::format::pack::Packer;
use crate::format::record::{Gauge, Image, Kernel, Marker, Note, TaskName};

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
    take(N::TAG, Packer::pack(&mut [0; MAX_NOTE_BYTES], |out| note.pack(out)).unwrap_or_default())
}

impl dyn Engine + '_ {
    pub fn marker(&self, cpu: usize, text: &str) {
        packed(&Marker::new(clip(text)), |tag, fields| self.write_note(cpu, tag, fields));
    }

    pub fn gauge(&self, cpu: usize, name: &str, value: i64) {
        packed(&Gauge::new(clip(name), value), |tag, fields| self.write_note(cpu, tag, fields));
    }

    pub fn name_task(&self, cpu: usize, task: u64, name: &str) -> Result<(), Error> {
        packed(&TaskName::new(task, clip(name)), |tag, fields| self.declare(Some(cpu), tag, fields))
    }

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
        packed(&image, |tag, fields| self.declare(Some(cpu), tag, fields))
    }

    pub fn declare_kernel(&self, load_bias: u64, build_id: &[u8]) -> Result<(), Error> {
        let kernel = Kernel::new(load_bias, clip_build_id(build_id));
        packed(&kernel, |tag, fields| self.declare(None, tag, fields))
    }

    fn declare(&self, cpu: Option<usize>, tag: u8, fields: &[u8]) -> Result<(), Error> {
        let stored = self.buffers().shared().catalog.append(self.now(), tag, fields)
            || cpu.is_some_and(|cpu| self.write_note(cpu, tag, fields));
        if stored { Ok(()) } else { Err(Error::CatalogFull) }
    }
}
