//! Fuchsia's `cpuperf` files: buffers, `.cpsession` results and `.cpspec` specifications.

mod events;
mod print;
mod session;
mod spec;
mod write;

pub use events::IdScheme;
pub use print::print;
pub use session::{Session, is_buffer, is_session};
pub use spec::is_spec;
pub use write::Converted;
