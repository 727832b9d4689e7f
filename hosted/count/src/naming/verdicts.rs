//! Weighs the evidence: which files ran, and which of them each page is.

use hashbrown::HashSet;

use super::catalog::{Fit, Trust};
use super::pages::{Page, PageId, Pages};

/// A file is another build if more than one in this many of its pages contradict it.
const PAGES_PER_CONTRADICTION: usize = 32;
/// A kernel that its loader has changed in every page has to fit this many.
const LEAST_RELOCATED_PAGES: usize = 16;
/// Code that was never seen unpatched has to agree in this many chunks, and in 3 of 4.
const LEAST_SAME: u32 = 16;

/// How much of what a guest runs is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Every page, before its first instruction runs.
    Whole,
    /// Some pages, at some time.
    Glimpses,
}

#[derive(Clone, Default)]
struct Evidence {
    exact: usize,
    patched: usize,
    /// A patched page has nearly all of its code, in place.
    is_close: bool,
    contradictions: usize,
    /// It differed before it could have patched itself, and no loader had cause to.
    began_changed: bool,
}

/// The files of all pages, by the evidence so far.
#[derive(Debug, Default)]
pub struct Verdicts {
    revision: u64,
    parts: Vec<Vec<Fit>>,
    /// The files that are like what ran, and are not it.
    pub other_builds: Vec<usize>,
    /// Files that fit some page equally well, which is therefore left unnamed.
    pub ties: Vec<[usize; 2]>,
}

impl Verdicts {
    /// The parts of a page that have a file.
    pub fn parts(&self, page: PageId) -> &[Fit] {
        self.parts.get(page as usize).map_or(&[], |parts| parts)
    }

    /// The file of each part of each page, in the order in which they first ran.
    pub fn files(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().flatten().map(|part| part.file)
    }

    /// Weighs all the evidence again if there is any that is new, and gives the pages whose files change.
    pub fn revise(&mut self, pages: &Pages, sight: Sight) -> Vec<PageId> {
        if std::mem::replace(&mut self.revision, pages.revision) == pages.revision {
            return Vec::new();
        }
        let is_believed = self.believe(pages, sight);
        let usable = |page: &Page| -> Vec<Fit> {
            let may_differ = |fit: &Fit| match pages.catalog.files[fit.file].trust {
                _ if fit.different == 0 => true,
                Trust::Forced(_) => true,
                _ if pages.catalog.files[fit.file].is_relocatable => is_close(fit),
                _ => page.is_user == Some(false),
            };
            let fits = page.fits.iter().filter(|_| page.is_user.is_some());
            fits.filter(|fit| is_believed[fit.file] && may_differ(fit)).cloned().collect()
        };
        let rivals: Vec<_> = pages.pages.iter().map(|page| rivals(usable(page))).collect();

        // What has a page to itself has certainly run. A module may have run at another place.
        let place = |fit: &Fit| {
            (fit.file, pages.catalog.files[fit.file].is_relocatable.then_some(fit.bias))
        };
        let alone = rivals.iter().flatten().filter(|rivals| rivals.len() == 1);
        let has_run: HashSet<_> = alone.map(|rivals| place(&rivals[0])).collect();
        self.ties.clear();
        let mut settle = |mut rivals: Vec<Fit>| {
            let reason = |fit: &Fit| match has_run.contains(&place(fit)) {
                true => Trust::Forced(0),
                false => pages.catalog.files[fit.file].trust,
            };
            let strongest = rivals.iter().map(reason).max()?;
            rivals.retain(|fit| reason(fit) == strongest);
            if let [one, other, ..] = &rivals[..] {
                self.ties.push([one.file, other.file]);
                return None;
            }
            rivals.pop()
        };
        let parts = rivals.into_iter().map(|all| all.into_iter().filter_map(&mut settle).collect());
        let parts: Vec<Vec<_>> = parts.collect();
        let differs = |id: &PageId| parts[*id as usize] != self.parts(*id);
        let changed = (0..parts.len() as PageId)
            .filter(|id| differs(id) || pages[*id].variants.iter().any(differs));
        let changed = changed.collect();
        self.parts = parts;
        changed
    }

    fn believe(&mut self, pages: &Pages, sight: Sight) -> Vec<bool> {
        let files = &pages.catalog.files;
        let mut all = vec![Evidence::default(); files.len()];
        for page in pages.pages.iter().filter(|page| page.is_user.is_some()) {
            for fit in page.fits.iter().take_while(|fit| fit.score() == page.fits[0].score()) {
                let evidence = &mut all[fit.file];
                if fit.different == 0 {
                    evidence.exact += 1;
                } else if page.is_user == Some(false) {
                    evidence.began_changed |=
                        evidence.exact + evidence.patched == 0 && fit.bias == 0;
                    evidence.patched += 1;
                    evidence.is_close |= is_close(fit) && fit.ends_alike;
                }
            }
        }
        pages.contradictions.iter().for_each(|(file, _)| all[*file].contradictions += 1);
        let is_believed = |(index, evidence): (usize, &Evidence)| {
            let Evidence { exact, patched, is_close, contradictions, began_changed } = *evidence;
            let has_run = match sight {
                Sight::Whole => (exact != 0 || patched >= LEAST_RELOCATED_PAGES) && !began_changed,
                // It may have patched itself before the first.
                Sight::Glimpses => exact != 0 || is_close,
            };
            files[index].trust >= Trust::Booted
                || files[index].is_relocatable
                || has_run && contradictions * PAGES_PER_CONTRADICTION <= exact + patched
        };
        let is_believed: Vec<_> = all.iter().enumerate().map(is_believed).collect();
        let is_alike = |index: &usize| all[*index].exact + all[*index].patched != 0;
        self.other_builds =
            (0..files.len()).filter(|it| !is_believed[*it]).filter(is_alike).collect();
        is_believed
    }
}

fn is_close(fit: &Fit) -> bool {
    fit.same >= LEAST_SAME.max(3 * fit.different)
}

/// For each part of a page, those of `fits` that are the best there. They come the best first.
fn rivals(fits: Vec<Fit>) -> Vec<Vec<Fit>> {
    let mut parts = Vec::<Vec<Fit>>::new();
    for fit in fits {
        match parts.iter_mut().find(|rivals| rivals[0].overlaps(&fit)) {
            Some(rivals) if rivals[0].score() == fit.score() => rivals.push(fit),
            Some(_) => {}
            None => parts.push(vec![fit]),
        }
    }
    parts
}
