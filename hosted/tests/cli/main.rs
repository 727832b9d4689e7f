//! The `perfmon` command, run as users run it.

mod fuchsia_corpus;
#[cfg(target_os = "linux")]
mod linux;
mod support;
