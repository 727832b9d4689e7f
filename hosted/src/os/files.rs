//! Names files, and reads them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// A path as a trace stores it.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The folder that `path` is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `path` with `suffix` after its whole name.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Maps `file`, so that only the pages that are used get read.
#[allow(unsafe_code)]
pub fn map(file: &File) -> Result<memmap2::Mmap> {
    // SAFETY: as for every reader of programs and dumps, the file is trusted not to change in
    // place while it is read. Linkers replace their output, which leaves a mapping as it is.
    Ok(unsafe { memmap2::Mmap::map(file) }?)
}

/// The same, as a copy that can be changed. Only the pages that are changed take memory.
#[allow(unsafe_code)]
pub fn map_copy(file: &File) -> Result<memmap2::MmapMut> {
    // SAFETY: as for `map`.
    Ok(unsafe { memmap2::MmapOptions::new().map_copy(file) }?)
}

/// All of `file`, unless that is more than `limit` bytes.
pub fn read_limited(mut file: &File, limit: u64) -> Result<Vec<u8>> {
    ensure!(file.metadata()?.len() <= limit, "it is over the limit of {} MiB", limit >> 20);
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// `file` from its start, as UTF-8 if a byte order mark says that it is other text.
pub fn decoded(mut file: &File) -> Result<impl Read> {
    file.rewind()?;
    Ok(encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file))
}
