//! Exit statuses.

/// How a command ended that has no error to tell of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done,
    /// It has said why.
    Failed,
    Damaged,
    OverLimit,
    /// With the status of the command that it ran.
    Command(u8),
}
