//! Reading what the interrupt wrote: Fuchsia's header and records behind a descriptor of ours.
//!
//! Nothing here copies, allocates or is `unsafe`.

#[doc(hidden)]
pub mod build;
mod decode;
pub(crate) mod layout;
mod raw;
mod reader;
mod view;

pub use decode::Records;
pub(crate) use decode::{Entry, Kinds};
pub use layout::{CATALOG_MAGIC, DESCRIPTOR_MAGIC, MAX_PAGES, PAGE_SIZE};
pub(crate) use raw::Segment;
pub use raw::{RawRecord, RawRecords};
pub use reader::{Cursor, Reader};
pub use view::Buffer;
pub(crate) use view::Totals;
