//! Exit statuses.

/// How a command that did not fail ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done,
    Damaged,
    /// With the status of the command that it ran.
    Command(u8),
}
