//! Fuchsia's `cpuperf` files: buffers, `.cpsession` results and `.cpspec` specifications.

pub mod events;
pub mod session;
pub mod spec;

pub use events::IdScheme;
pub use session::{Choices, Session, is_buffer, is_session};
pub use spec::is_spec;
