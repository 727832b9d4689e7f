//! The pages of code in a trace that `perfmon sample` took.
//!
//! Each is an image whose name is a [`PageKind`]'s, and the images of its files follow it. They hold
//! for the whole trace, unless the page is written again.

use std::collections::BTreeMap;

use perfmon_core::record::Image;

use super::layouts::Mapping;

pub const PAGE_BYTES: u64 = 4096;
/// The name of the image that stands for all that ran before the kernel and has no file.
pub const FIRMWARE: &str = "[firmware]";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    User,
    Privileged,
    /// Privileged, and of a file that cannot be the kernel.
    Module,
}

impl PageKind {
    pub fn name(self) -> &'static [u8] {
        match self {
            Self::User => b"[user page]",
            Self::Privileged => b"[privileged page]",
            Self::Module => b"[module page]",
        }
    }

    pub fn of(image: &Image<'_>) -> Option<Self> {
        [Self::User, Self::Privileged, Self::Module].into_iter().find(|it| it.name() == image.name)
    }
}

pub struct Page {
    pub kind: PageKind,
    /// Only one that no file fitted has it.
    pub fingerprint: Vec<u8>,
    /// How many pages had run before it, if the guest was watched from its reset and it has run.
    pub order: Option<u64>,
    /// No sample of its files' code is earlier.
    pub time: u64,
    pub mappings: Vec<Mapping>,
}

/// By address space and address.
#[derive(Default)]
pub struct Pages(pub BTreeMap<(u64, u64), Page>);

impl Pages {
    pub fn add_page(&mut self, kind: PageKind, image: &Image<'_>, time: u64) {
        let place = (image.space.unwrap_or(0), image.start);
        let (fingerprint, order) = (image.build_id.into(), image.first_epoch);
        let earlier = self.0.get(&place).filter(|earlier| earlier.order == order);
        let time = earlier.map_or(time, |earlier| earlier.time);
        self.0.insert(place, Page { kind, fingerprint, order, time, mappings: Vec::new() });
    }

    pub fn has_kernel(&self) -> bool {
        self.0.values().any(|page| page.kind == PageKind::Privileged && !page.mappings.is_empty())
    }

    /// The page that `image` is a part of.
    pub fn holding(&mut self, image: &Image<'_>) -> Option<&mut Page> {
        self.0.get_mut(&(image.space?, image.start - image.start % PAGE_BYTES))
    }
}

/// The number of the task whose program begins in a page that no one file fits.
pub fn task_of_page(address: u64, fingerprint: &[u8]) -> u64 {
    const FIRST: u64 = 1 << 30;
    let mix = |sum: u64, byte: u8| sum.wrapping_mul(257).wrapping_add(byte.into());
    FIRST + fingerprint.iter().copied().fold(address, mix) % (FIRST - 1)
}
