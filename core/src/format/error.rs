//! Why bytes could not be decoded.

use core::fmt;

/// Why bytes could not be decoded, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DecodeError {
    offset: usize,
    kind: DecodeErrorKind,
}

/// What kind of [`DecodeError`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecodeErrorKind {
    /// The bytes are good as far as they go, and end too soon.
    Truncated,
    /// The bytes cannot be what a writer wrote. The text says what is wrong.
    Corrupt(&'static str),
    /// The bytes are of this format version, which is newer than this decoder.
    NewerVersion(u32),
}

impl DecodeError {
    pub(crate) const fn truncated(offset: usize) -> Self {
        Self { offset, kind: DecodeErrorKind::Truncated }
    }

    pub(crate) const fn corrupt(offset: usize, what: &'static str) -> Self {
        Self { offset, kind: DecodeErrorKind::Corrupt(what) }
    }

    pub(crate) const fn newer(offset: usize, version: u32) -> Self {
        Self { offset, kind: DecodeErrorKind::NewerVersion(version) }
    }

    /// The offset of the bad record or field, from the start of its buffer or packet.
    pub const fn offset(&self) -> usize {
        self.offset
    }

    /// Whether the bytes were cut short, wrong or too new.
    pub const fn kind(&self) -> DecodeErrorKind {
        self.kind
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = self.offset;
        match self.kind {
            DecodeErrorKind::Truncated => write!(f, "cut short at offset {offset:#x}"),
            DecodeErrorKind::Corrupt(what) => write!(f, "corrupt at offset {offset:#x}: {what}"),
            DecodeErrorKind::NewerVersion(version) => {
                write!(f, "format version {version} is newer than this perfmon reads; upgrade it")
            }
        }
    }
}

impl core::error::Error for DecodeError {}
