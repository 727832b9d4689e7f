//! Sorts pages into address spaces, so that an address and a space say which page is meant.
//!
//! These are not the guest's own address spaces, of which it may make thousands. Any pages that do not
//! share an address can share one of these, and a sample takes the first that suits its whole stack.

use hashbrown::HashMap;

use super::pages::{PageId, Pages};

/// They are numbered from 0.
pub type SpaceId = u32;

/// The address spaces of one machine's samples.
#[derive(Debug, Default)]
pub struct Spaces {
    by_address: HashMap<(SpaceId, u64), PageId>,
    /// The spaces that hold each page.
    holders: HashMap<PageId, Vec<SpaceId>>,
    new: Vec<(SpaceId, PageId)>,
}

impl Spaces {
    /// A space with `page` and with the pages of the frames `outside` of it, which `space` holds.
    #[inline]
    pub fn extend(
        &mut self,
        pages: &Pages,
        space: SpaceId,
        page: PageId,
        outside: impl FnOnce() -> Vec<PageId>,
    ) -> SpaceId {
        match self.by_address.get(&(space, pages[page].address)) {
            Some(held) if *held == page => space,
            Some(_) => self.of_stack(pages, outside().into_iter().chain([page]).collect()),
            None => {
                self.add(pages, space, page);
                space
            }
        }
    }

    /// A space with the pages of one `stack`. Of two at one address, the earlier counts.
    pub fn of_stack(&mut self, pages: &Pages, mut stack: Vec<PageId>) -> SpaceId {
        stack.sort_by_key(|page| pages[*page].address);
        stack.dedup_by_key(|page| pages[*page].address);
        let held = |space, page: &PageId| self.by_address.get(&(space, pages[*page].address));
        let suits = |space: &SpaceId| {
            stack.iter().all(|page| held(*space, page).is_none_or(|it| it == page))
        };
        let space = (0..).find(suits).unwrap_or_default();
        stack.retain(|page| held(space, page).is_none());
        stack.into_iter().for_each(|page| self.add(pages, space, page));
        space
    }

    fn add(&mut self, pages: &Pages, space: SpaceId, page: PageId) {
        self.by_address.insert((space, pages[page].address), page);
        self.holders.entry(page).or_default().push(space);
        self.new.push((space, page));
    }

    /// Whether a page has come into a space since the places were taken.
    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// Each place of a page that is new since the last call, or is among the `changed`.
    pub fn take_places(&mut self, changed: &[PageId]) -> Vec<(SpaceId, PageId)> {
        let mut places = std::mem::take(&mut self.new);
        for page in changed {
            places
                .extend(self.holders.get(page).into_iter().flatten().map(|space| (*space, *page)));
        }
        places.sort_unstable();
        places.dedup();
        places
    }
}
