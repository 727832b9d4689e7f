//! Where a path that the user gives for a result leads, and what is in the way there.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::os::files::{folder_of, with_suffix};
use crate::os::inputs::{Identity, is_dash, is_protected};

pub struct Destination {
    name: PathBuf,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// A regular file, present or not, by a path that does not end in a symbolic link.
    File(PathBuf),
    /// A pipe, a device or an inherited descriptor, which is written as it is.
    Stream { file: File, is_standard_output: bool },
}

impl Destination {
    /// Fails now if `path` could not be written later, and changes nothing. `-` is standard output.
    pub fn new(path: &Path) -> Result<Self> {
        let kind = Kind::of(path).with_context(|| format!("cannot write {}", path.display()))?;
        let name = if is_dash(path) { Path::new("standard output") } else { path };
        Ok(Self { name: name.into(), kind })
    }

    /// As [`Self::new`], for bytes that would garble a terminal.
    pub fn for_trace(path: &Path) -> Result<Self> {
        let this = Self::new(path)?;
        ensure!(
            !matches!(&this.kind, Kind::Stream { file, .. } if file.is_terminal()),
            "{this} is a terminal, and a trace is binary; send it to a file or a pipe"
        );
        Ok(this)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File(_))
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.kind, Kind::Stream { is_standard_output: true, .. })
    }

    /// Creates the file so that only its owner can read it, as a trace tells much about a machine.
    pub fn create_private(&self) -> Result<File> {
        self.create_with_mode(0o600)
    }

    #[cfg(target_os = "linux")]
    pub fn create(&self) -> Result<File> {
        self.create_with_mode(0o666)
    }

    fn create_with_mode(&self, mode: u32) -> Result<File> {
        let create = || match &self.kind {
            Kind::Stream { file, .. } => anyhow::Ok(file.try_clone()?),
            Kind::File(path) => {
                check_way(path)?;
                clear_way(path)?;
                Ok(File::options().write(true).create_new(true).mode(mode).open(path)?)
            }
        };
        create().with_context(|| self.failure())
    }

    pub fn failure(&self) -> String {
        format!("cannot write {self}")
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.display().fmt(f)
    }
}

impl Kind {
    fn of(path: &Path) -> Result<Self> {
        let standard_output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let ours = standard_output.metadata()?;
        let present = match if is_dash(path) { Ok(ours.clone()) } else { path.metadata() } {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            present => Some(present?),
        };
        let is_folder = present.as_ref().is_some_and(|file| file.is_dir());
        ensure!(!is_folder && !path.as_os_str().as_bytes().ends_with(b"/"), "it is a folder");
        if let Some(file) = &present {
            // Many things are rightly /dev/null, or the terminal, at once.
            let is_device = file.file_type().is_char_device();
            ensure!(is_dash(path) || !file.is_file() || !is_protected(file), IS_INPUT);
            if is_dash(path) || !is_device && Identity::of(file) == Identity::of(&ours) {
                return Ok(Self::Stream { file: standard_output, is_standard_output: true });
            }
        }
        match follow_links(path)? {
            Some(path) if present.is_none_or(|file| file.is_file()) => {
                check_way(&path)?;
                tempfile::tempfile_in(folder_of(&path))?;
                Ok(Self::File(path))
            }
            _ => {
                let file = File::options().append(true).open(path)?;
                Ok(Self::Stream { file, is_standard_output: false })
            }
        }
    }
}

const IS_INPUT: &str = "it is an input; choose another output";

/// The path that the links at `path` end in, where there may be no file yet. `None` for an open
/// descriptor such as `/dev/fd/3`, whose holder expects that very file to be written.
pub(super) fn follow_links(path: &Path) -> Result<Option<PathBuf>> {
    const MAX_LINKS: usize = 40;
    let mut path = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        let folder = folder_of(&path).canonicalize()?;
        if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
            return Ok(None);
        }
        match path.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(Some(path)),
        }
    }
    bail!("its symbolic links form a loop")
}

/// Where the file at `path` is kept. An empty one is not worth an older `NAME.old`.
fn backup_of(path: &Path) -> Option<PathBuf> {
    path.metadata().is_ok_and(|file| file.len() != 0).then(|| with_suffix(path, ".old"))
}

/// Fails if [`clear_way`] would move or replace an input.
pub(super) fn check_way(path: &Path) -> Result<()> {
    ensure!(!path.metadata().is_ok_and(|file| is_protected(&file)), IS_INPUT);
    if let Some(backup) = backup_of(path)
        && let Ok(file) = backup.metadata()
    {
        ensure!(
            file.is_file() && !is_protected(&file),
            "the file that is there would become {}, which is {}; choose another output",
            backup.display(),
            if file.is_file() { "an input" } else { "not a regular file" }
        );
    }
    Ok(())
}

/// Leaves nothing at `path`. Nothing is overwritten in place, so other hard links keep their data.
pub(super) fn clear_way(path: &Path) -> io::Result<()> {
    if let Some(backup) = backup_of(path) {
        fs::rename(path, backup)?;
    }
    // Renaming a file onto another link to itself leaves both names.
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
