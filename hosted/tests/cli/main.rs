//! The `perfmon` command, run as users run it.

mod fuchsia_corpus;
mod support;
