//! Writes `.perfmon` files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use perfmon_core::record::Record;
use perfmon_core::stream::{Encoder, MAX_FRAME_BYTES, MAX_FRAMES};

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

/// Fails now if a trace could not be written to `path` later, and changes nothing.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    if !path.exists() || path.is_file() {
        let probe = tempfile::tempfile_in(folder_of(path));
        probe.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Creates a trace file that only its owner can read. A file that is there becomes `NAME.old`.
pub fn create_trace(path: &Path) -> Result<File> {
    let create = || {
        if path.symlink_metadata().is_ok_and(|file| file.is_file()) {
            fs::rename(path, with_suffix(path, ".old"))?;
        }
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
    };
    create().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes records as a stream, a whole frame at a time.
pub struct FrameWriter<W> {
    encoder: Box<Encoder<Vec<u8>, MAX_FRAMES>>,
    out: W,
    written: u64,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(out: W, run: u32) -> Self {
        Self { encoder: Box::new(Encoder::new(vec![0; MAX_FRAME_BYTES], run)), out, written: 0 }
    }

    pub fn write(&mut self, record: &Record<'_>) -> Result<()> {
        if self.encoder.push(record).is_err() {
            self.flush()?;
            self.encoder.push(record)?;
        }
        Ok(())
    }

    /// Writes the open frame, so that a reader sees every record so far.
    pub fn flush(&mut self) -> Result<()> {
        let frame = self.encoder.seal();
        self.written += frame.len() as u64;
        Ok(self.out.write_all(frame)?)
    }

    /// Marks the trace as complete, and returns its sink and size.
    pub fn finish(mut self) -> Result<(W, u64)> {
        self.flush()?;
        let end = self.encoder.end();
        self.out.write_all(end)?;
        Ok((self.out, self.written + end.len() as u64))
    }
}
