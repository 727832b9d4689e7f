//! The bytes of each kind of file, and its reader. Exports build on these.

#[cfg(feature = "linux")]
pub mod build_id;
pub mod fuchsia;
pub mod gator;
#[cfg(feature = "cli")]
pub mod gdb;
pub mod kallsyms;
pub mod memory;
pub mod perf;
pub mod stream;
pub mod vdso;
