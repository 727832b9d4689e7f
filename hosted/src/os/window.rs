//! Maps part of a file that may be larger than the memory we are allowed.

use std::fs::File;

use anyhow::Result;
use memmap2::{Mmap, MmapOptions};

/// Maps `len` bytes of `file` from `offset` on, or as many as it has.
#[allow(unsafe_code)]
pub fn map_window(file: &File, offset: u64, len: usize) -> Result<Mmap> {
    let len = file.metadata()?.len().saturating_sub(offset).min(len as u64) as usize;
    // SAFETY: the range lies within the file, which is trusted not to change while it is read.
    Ok(unsafe { MmapOptions::new().offset(offset).len(len).map(file) }?)
}
