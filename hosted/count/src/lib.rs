//! Counts every instruction of a guest under QEMU, by stack. This is part of the `perfmon` command,
//! and not a stable interface.

mod channel;
mod naming;

pub use channel::Fingerprint;
pub use naming::{File, Fit, Page, PageId, Pages, Sight, SpaceId, Spaces, Trust, Verdicts};
