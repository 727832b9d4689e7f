//! `unread`: a perf.data holds more than the report shows.

use super::finding::Finding;
use crate::formats::perf::file::UNREAD;
use crate::text::clean;
use crate::trace::description::Description;

pub struct Unread(String);

pub fn find(description: &Description) -> Option<Unread> {
    description.attributes.get(UNREAD).map(|text| Unread(clean(text)))
}

impl Finding for Unread {
    fn fault(&self) -> String {
        format!("The file also holds what perfmon does not read: {}.", self.0)
    }

    fn cure(&self) -> String {
        "Use `perf report` or `perf script` for that.".into()
    }

    fn brief(&self) -> String {
        "the file holds more than is shown".into()
    }
}
