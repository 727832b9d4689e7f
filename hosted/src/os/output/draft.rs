//! A recording that may yet come to nothing, and then must not have replaced anything.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::destination::{Destination, Kind, check_way, clear_way};
use crate::os::files::folder_of;

/// Unless it is kept, its file is removed when this is dropped.
pub struct Draft {
    /// The file's name for now, and its own. A stream has neither.
    names: Option<(TempPath, PathBuf)>,
    failure: String,
}

impl Draft {
    /// Only its owner can read the file.
    pub fn new(destination: &Destination) -> Result<(Self, File)> {
        let failure = destination.failure();
        let Kind::File(path) = &destination.kind else {
            return Ok((Self { names: None, failure }, destination.create_private()?));
        };
        let create = || {
            check_way(path)?;
            anyhow::Ok(tempfile::Builder::new().prefix(".perfmon-").tempfile_in(folder_of(path))?)
        };
        let (file, name) = create().context(failure.clone())?.into_parts();
        Ok((Self { names: Some((name, path.clone())), failure }, file))
    }

    /// Where the file is until it is kept.
    pub fn path(&self) -> Option<&Path> {
        self.names.as_ref().map(|(name, _)| &**name)
    }

    /// Moves the file to its destination, unless it is there. It can still be written.
    pub fn keep(&mut self) -> Result<()> {
        let Some((name, path)) = self.names.take() else { return Ok(()) };
        let keep = || {
            check_way(&path)?;
            clear_way(&path)?;
            anyhow::Ok(name.persist(&path)?)
        };
        keep().with_context(|| self.failure.clone())
    }
}
