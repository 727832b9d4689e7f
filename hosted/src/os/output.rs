//! Where results go: files that are created or replaced, and standard output.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::files::{folder_of, with_suffix};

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

/// A file that is there is replaced only by a complete one.
pub fn write_whole<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        let result = write(&mut out)?;
        out.flush()?;
        anyhow::Ok(result)
    };
    let failure = || format!("cannot write {}", path.display());
    if path == Path::new("-") {
        return buffered(&mut std::io::stdout().lock());
    }
    if path.symlink_metadata().is_ok_and(|file| !file.is_file()) {
        return buffered(&mut File::create(path).with_context(failure)?);
    }
    let mut file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder_of(path))
        .with_context(failure)?;
    let result = buffered(&mut file)?;
    file.persist(path).with_context(failure)?;
    Ok(result)
}

/// Runs `print` on standard output, in colour only if that is a terminal that wants it.
pub fn printing<T>(print: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let mut out = BufWriter::with_capacity(64 << 10, anstream::stdout());
    let result = print(&mut out)?;
    out.flush()?;
    Ok(result)
}
