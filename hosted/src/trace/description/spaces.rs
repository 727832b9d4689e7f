//! Which file is mapped where, in each address space at each time.

use indexmap::IndexSet;
use perfmon_core::record::Image;
use rpds::RedBlackTreeMap;

use super::timeline::Timelines;

/// A file that is mapped, as the trace names it.
#[derive(PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub name: Vec<u8>,
    pub build_id: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// As in [`Image::file_offset`].
    pub file_offset: Option<u64>,
    /// An index into [`Spaces::files`].
    pub file: usize,
}

/// The mappings of an address space during a time in which none is replaced. Samples with the same
/// layout and addresses have the same names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Layout(u32);

/// Where each visible part of a mapping starts, with its end. The map is persistent, so a fork or
/// a replaced mapping costs no copy.
type Parts = RedBlackTreeMap<u64, (u64, Mapping)>;

pub struct Spaces {
    pub files: IndexSet<MappedFile>,
    kernel: Parts,
    /// Each with whether a second space shares it. The first is the empty one.
    layouts: Vec<(Parts, bool)>,
    timelines: Timelines<Layout>,
}

impl Default for Spaces {
    fn default() -> Self {
        Self {
            files: IndexSet::new(),
            kernel: Parts::new(),
            layouts: vec![(Parts::new(), true)],
            timelines: Timelines::default(),
        }
    }
}

fn find(parts: &Parts, address: u64) -> Option<&Mapping> {
    let (_, (end, mapping)) = parts.range(..=address).next_back()?;
    (address < *end).then_some(mapping)
}

/// Puts `mapping` over what is there, and says whether that was anything.
fn cover(parts: &mut Parts, mapping: Mapping) -> bool {
    let below = parts.range(..mapping.end).rev().take_while(|(_, (end, _))| *end > mapping.start);
    let covered: Vec<_> = below.map(|(start, part)| (*start, *part)).collect();
    for &(start, (end, old)) in &covered {
        parts.remove_mut(&start);
        if start < mapping.start {
            parts.insert_mut(start, (mapping.start, old));
        }
        if end > mapping.end {
            parts.insert_mut(mapping.end, (end, old));
        }
    }
    parts.insert_mut(mapping.start, (mapping.end, mapping));
    covered.iter().any(|(_, (_, old))| *old != mapping)
}

impl Spaces {
    pub(super) fn mapping_of(&mut self, image: &Image<'_>) -> Mapping {
        let (file, _) = self
            .files
            .insert_full(MappedFile { name: image.name.into(), build_id: image.build_id.into() });
        Mapping {
            start: image.start,
            end: image.start.saturating_add(image.len),
            file_offset: image.file_offset,
            file,
        }
    }

    pub(super) fn map(&mut self, space: Option<u64>, time: u64, mapping: Mapping) {
        if mapping.start == mapping.end {
            return;
        }
        let Some(space) = space else {
            cover(&mut self.kernel, mapping);
            return;
        };
        let current = self.layout(space, time).0 as usize;
        let (mut parts, shared) = self.layouts[current].clone();
        if cover(&mut parts, mapping) || shared {
            self.timelines.set(space, time, Layout(self.layouts.len() as u32));
            self.layouts.push((parts, false));
        } else {
            self.layouts[current].0 = parts;
        }
    }

    pub(super) fn clear(&mut self, space: u64, time: u64) {
        self.timelines.set(space, time, Layout::default());
    }

    pub(super) fn fork(&mut self, parent: u64, child: u64, time: u64) {
        let layout = self.layout(parent, time);
        self.layouts[layout.0 as usize].1 = true;
        self.timelines.set(child, time, layout);
    }

    #[inline]
    pub fn layout(&self, space: u64, time: u64) -> Layout {
        self.timelines.at(space, time).unwrap_or_default()
    }

    /// Since when `space` has had its layout at `time`.
    pub fn layout_since(&self, space: u64, time: u64) -> u64 {
        self.timelines.entry_at(space, time).map_or(0, |(since, _)| since)
    }

    /// Each mapping, cut to the part that no later one covers.
    pub fn user_mappings(&self, layout: Layout) -> impl Iterator<Item = Mapping> {
        self.layouts[layout.0 as usize].0.iter().map(|(start, (end, whole))| {
            let file_offset =
                whole.file_offset.map(|offset| offset.wrapping_add(start - whole.start));
            if file_offset.is_some() {
                Mapping { start: *start, end: *end, file_offset, ..*whole }
            } else {
                *whole
            }
        })
    }

    pub fn in_user(&self, layout: Layout, address: u64) -> Option<&Mapping> {
        find(&self.layouts[layout.0 as usize].0, address)
    }

    pub fn kernel_mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.kernel.values().map(|(_, mapping)| mapping)
    }

    pub fn in_kernel(&self, address: u64) -> Option<&Mapping> {
        find(&self.kernel, address)
    }
}
