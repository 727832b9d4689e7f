//! The library's one error type.

use std::fmt;

/// Why something could not be done. Its text names the cause.
pub struct Error(anyhow::Error);

impl Error {
    pub(crate) fn new(cause: anyhow::Error) -> Self {
        Self(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
