//! Sets of mappings, and how those of one address space follow each other.

use std::ops::Range;

use hashbrown::HashMap;
use rpds::RedBlackTreeMap;

use super::epochs::Span;
use super::timeline::Timelines;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// As in [`Image::file_offset`](perfmon_core::record::Image::file_offset).
    pub file_offset: Option<u64>,
    /// An index into [`Spaces::files`](super::Spaces::files).
    pub file: usize,
}

/// Where each visible part of a mapping starts, with its end. The map is persistent, so a fork or
/// a replaced mapping costs no copy.
pub type Parts = RedBlackTreeMap<u64, (u64, Mapping)>;

/// An index into [`Layouts`]. The first is the empty one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PartsId(u32);

struct Stored {
    parts: Parts,
    /// A second space has it too, so it must not grow.
    is_shared: bool,
    /// Something that was mapped has been left out, because it is not known what.
    has_holes: bool,
}

pub struct Layouts {
    stored: Vec<Stored>,
    /// What mapping (`true`) or unmapping made of a layout before. With this, all the processes
    /// of one program share a layout, and their samples add up under the same stacks.
    steps: HashMap<(PartsId, Mapping, bool), PartsId>,
}

impl Default for Layouts {
    fn default() -> Self {
        let empty = Stored { parts: Parts::new(), is_shared: true, has_holes: false };
        Self { stored: vec![empty], steps: HashMap::new() }
    }
}

fn overlapping(parts: &Parts, range: Range<u64>) -> Vec<(Range<u64>, Mapping)> {
    let below = parts.range(..range.end).rev().take_while(|(_, (end, _))| *end > range.start);
    below.map(|(start, (end, mapping))| (*start..*end, *mapping)).collect()
}

fn erase(parts: &mut Parts, range: Range<u64>) {
    for (part, old) in overlapping(parts, range.clone()) {
        parts.remove_mut(&part.start);
        if part.start < range.start {
            parts.insert_mut(part.start, (range.start, old));
        }
        if part.end > range.end {
            parts.insert_mut(range.end, (part.end, old));
        }
    }
}

fn cover(parts: &mut Parts, mapping: Mapping) {
    erase(parts, mapping.start..mapping.end);
    parts.insert_mut(mapping.start, (mapping.end, mapping));
}

impl Layouts {
    pub fn parts(&self, id: PartsId) -> &Parts {
        &self.stored[id.0 as usize].parts
    }

    #[inline]
    pub fn has_holes(&self, id: PartsId) -> bool {
        self.stored[id.0 as usize].has_holes
    }

    pub fn find(&self, id: PartsId, address: u64) -> Option<&Mapping> {
        self.part_at(id, address).map(|(_, mapping)| mapping)
    }

    /// The mapping at `address`, with the addresses around it that no later one covers.
    pub fn part_at(&self, id: PartsId, address: u64) -> Option<(Range<u64>, &Mapping)> {
        let (start, (end, mapping)) = self.parts(id).range(..=address).next_back()?;
        (address < *end).then_some((*start..*end, mapping))
    }

    fn push(&mut self, parts: Parts, has_holes: bool) -> PartsId {
        self.stored.push(Stored { parts, is_shared: false, has_holes });
        PartsId(self.stored.len() as u32 - 1)
    }

    pub fn share(&mut self, id: PartsId) {
        self.stored[id.0 as usize].is_shared = true;
    }

    /// Puts `mapping` over layout `id`, and gives the result and the addresses that change hands.
    /// If none do the layout itself grows, since a mapping is often reported after its first use.
    pub fn map(&mut self, id: PartsId, mapping: Mapping) -> (PartsId, Vec<Range<u64>>) {
        let stored = &mut self.stored[id.0 as usize];
        let covered = overlapping(&stored.parts, mapping.start..mapping.end).into_iter();
        let replaced: Vec<_> = (covered.filter(|(_, old)| *old != mapping))
            .map(|(part, _)| part.start.max(mapping.start)..part.end.min(mapping.end))
            .collect();
        if replaced.is_empty() && !stored.is_shared {
            cover(&mut stored.parts, mapping);
            return (id, replaced);
        }
        let mut parts = stored.parts.clone();
        cover(&mut parts, mapping);
        (self.push(parts, false), replaced)
    }

    pub fn with_holes(&mut self, id: PartsId, holes: Vec<Range<u64>>) -> PartsId {
        let mut parts = self.parts(id).clone();
        holes.into_iter().for_each(|hole| erase(&mut parts, hole));
        self.push(parts, true)
    }

    /// What `mapping` had covered does not come back when it goes.
    fn step(&mut self, id: PartsId, mapping: Mapping, is_mapped: bool) -> PartsId {
        if let Some(known) = self.steps.get(&(id, mapping, is_mapped)) {
            return *known;
        }
        let mut parts = self.parts(id).clone();
        if is_mapped {
            cover(&mut parts, mapping);
        } else {
            let visible = overlapping(&parts, mapping.start..mapping.end).into_iter();
            visible
                .filter(|(_, its)| *its == mapping)
                .for_each(|(part, _)| erase(&mut parts, part));
        }
        let next = if parts.is_empty() { PartsId::default() } else { self.push(parts, false) };
        self.steps.insert((id, mapping, is_mapped), next);
        next
    }

    /// Gives `space` its layout in every epoch, from its images, oldest first.
    pub fn follow(&mut self, spans: &[Span<Mapping>], space: u64, out: &mut Timelines<PartsId>) {
        // A span with no epochs still ends what it replaced, so each ends after it begins.
        let mut changes: Vec<_> = (spans.iter().enumerate())
            .flat_map(|(index, span)| [(span.first, index, true), (span.end, index, false)])
            .collect();
        changes.sort_by_key(|(epoch, index, begins)| (*epoch, *index, !begins));
        // The newest span of each mapping, which alone can end it.
        let mut newest = HashMap::<Mapping, usize>::new();
        let mut current = PartsId::default();
        out.set(space, 0, current);
        for changes in changes.chunk_by(|one, other| one.0 == other.0) {
            for &(_, index, begins) in changes {
                let mapping = spans[index].value;
                if begins {
                    for (_, old) in overlapping(self.parts(current), mapping.start..mapping.end) {
                        if spans[newest[&old]].is_open {
                            current = self.step(current, old, false);
                        }
                    }
                    newest.insert(mapping, index);
                }
                if newest[&mapping] == index {
                    current = self.step(current, mapping, begins);
                }
            }
            out.set(space, changes[0].0, current);
        }
    }
}
