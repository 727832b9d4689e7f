//! Events as users spell them, and as the kernel takes them.

mod group;
mod spelling;
mod sysfs;

pub use group::{Event, Group, place};
pub use spelling::parse;
pub use sysfs::{Sysfs, online_cpus, present_cpus, setting};

#[cfg(test)]
mod tests;
