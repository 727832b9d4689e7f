//! The pages of code that a guest has run, and the files that fit each.

use hashbrown::{HashMap, HashSet};

use super::catalog::{Catalog, File, Fit, Trust};
use crate::channel::{Fingerprint, PAGE_BYTES};

/// A program that has data beside its code is a new page whenever that changes. Past this many
/// at one address that no file fits, they are no longer told apart.
const MAX_UNKNOWN_VERSIONS: u32 = 256;
/// A page can speak against a file that has this many bytes of code in it.
const LEAST_TELLING_BYTES: usize = 512;

/// An index into [`Pages`], in the order in which they were first seen.
pub type PageId = u32;

/// One content of a page, at one address.
#[derive(Debug)]
pub struct Page {
    /// Its first byte's.
    pub address: u64,
    /// `None` if it could not be read.
    pub fingerprint: Option<Fingerprint>,
    /// Whether it is a user's code. `None` until it is in a sample.
    pub is_user: Option<bool>,
    /// The best first.
    pub(super) fits: Vec<Fit>,
    /// The page that stands for it as privileged code.
    original: Option<PageId>,
    /// If several programs have this code, the page that stands for it in each that has run it.
    pub variants: Vec<PageId>,
}

impl Page {
    /// The file that `address` is most likely in, before all evidence is weighed.
    pub fn likeliest(&self, address: u64) -> Option<&Fit> {
        self.fits.iter().find(|fit| fit.offsets.contains(&address.wrapping_sub(self.address)))
    }

    /// Whether any file is like it.
    pub fn has_fit(&self) -> bool {
        !self.fits.is_empty()
    }

    /// The file that it is exactly, if there is just one.
    pub fn only_file(&self) -> Option<usize> {
        let mut exact = self.exact_fits().map(|fit| fit.file);
        let first = exact.next()?;
        exact.all(|other| other == first).then_some(first)
    }

    fn exact_fits(&self) -> impl Iterator<Item = &Fit> {
        self.fits.iter().filter(|fit| fit.different == 0)
    }

    /// Whether it is user code that several files have alike, as when they are linked with one library.
    pub fn is_shared(&self) -> bool {
        self.is_user == Some(true) && self.exact_fits().nth(1).is_some()
    }

    fn is_version_of(&self, other: &Self) -> bool {
        let place = |page: &Self| page.fits.first().map(|fit| (fit.file, fit.bias));
        match (place(self), place(other), &self.fingerprint, &other.fingerprint) {
            (None, None, Some(ours), Some(theirs)) => {
                // Two pages that are mostly zeros may have nothing else in common.
                let used = ours.0.iter().zip(&*theirs.0).filter(|pair| *pair != (&0, &0));
                let (same, different): (Vec<_>, Vec<_>) =
                    used.partition(|(one, other)| one == other);
                same.len() >= 3 * different.len()
            }
            (ours, theirs, ..) => ours.is_some() && ours == theirs,
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Identity {
    /// Whatever data it holds beside their code.
    Exactly(Vec<(usize, u64)>),
    Bytes(Option<Fingerprint>),
}

/// All the pages of one machine.
#[derive(Debug)]
pub struct Pages {
    pub(super) catalog: Catalog,
    pub(super) pages: Vec<Page>,
    known: HashMap<(u64, Identity), PageId>,
    unknown_versions: HashMap<u64, u32>,
    /// The privileged pages at each address, leaving out their later versions.
    originals: HashMap<u64, Vec<PageId>>,
    /// Files, each with the address of a page that should have been theirs and is not.
    pub(super) contradictions: HashSet<(usize, u64)>,
    /// It grows whenever there is new evidence.
    pub(super) revision: u64,
}

impl std::ops::Index<PageId> for Pages {
    type Output = Page;

    fn index(&self, id: PageId) -> &Page {
        &self.pages[id as usize]
    }
}

impl Pages {
    /// `files` are all that the guest may run.
    pub fn new(files: Vec<File>) -> Self {
        let (pages, known, unknown_versions, originals, contradictions, revision) =
            Default::default();
        let catalog = Catalog::new(files);
        Self { catalog, pages, known, unknown_versions, originals, contradictions, revision }
    }

    /// Whether `file` is the best fit of a privileged page.
    pub fn is_privileged(&self, file: usize) -> bool {
        let privileged = self.pages.iter().filter(|page| page.is_user == Some(false));
        privileged.filter_map(|page| page.fits.first()).any(|fit| fit.file == file)
    }

    /// The page that holds `address`, if it has this `fingerprint`.
    pub fn identify(&mut self, address: u64, mut fingerprint: Option<Fingerprint>) -> PageId {
        let address = address & !(PAGE_BYTES as u64 - 1);
        if let Some(known) = self.known.get(&(address, Identity::Bytes(fingerprint.clone()))) {
            return *known;
        }
        let mut fits = fingerprint.as_ref().map_or(Vec::new(), |it| self.catalog.fits(address, it));
        if let Some(forced) = self.catalog.forced(address) {
            // What another file fits exactly is that file's: a loader's, or a program's.
            let files = &self.catalog.files;
            fits.retain(|fit| {
                fit.different == 0 && !matches!(files[fit.file].trust, Trust::Forced(_))
            });
            fits.push(forced);
        }
        let identity = if fits.first().is_some_and(|best| best.different == 0) {
            let exact = fits.iter().filter(|fit| fit.different == 0);
            Identity::Exactly(exact.map(|fit| (fit.file, fit.bias)).collect())
        } else {
            let versions = self.unknown_versions.entry(address).or_default();
            *versions += u32::from(fits.is_empty());
            fingerprint.take_if(|_| fits.is_empty() && *versions > MAX_UNKNOWN_VERSIONS);
            Identity::Bytes(fingerprint.clone())
        };
        self.add(address, identity, fingerprint, fits)
    }

    fn add(
        &mut self,
        address: u64,
        identity: Identity,
        fingerprint: Option<Fingerprint>,
        fits: Vec<Fit>,
    ) -> PageId {
        *self.known.entry((address, identity)).or_insert_with(|| {
            let (is_user, original, variants) = Default::default();
            self.pages.push(Page { address, fingerprint, is_user, fits, original, variants });
            self.pages.len() as PageId - 1
        })
    }

    /// The witnessed pages of one `stack` are of one address space. So each that is shared is
    /// replaced by its variant for the file that another of them certainly is.
    pub fn tell_apart(&mut self, stack: &mut [PageId]) {
        let pages = stack.iter().map(|id| &self[*id]);
        let own = pages.filter(|page| page.is_user == Some(true) && !page.is_shared());
        let own: Vec<_> = own.flat_map(Page::exact_fits).map(|fit| (fit.file, fit.bias)).collect();
        for id in stack {
            let page = &self[*id];
            let fits = page.exact_fits().filter(|fit| own.contains(&(fit.file, fit.bias)));
            let fits: Vec<_> = fits.take_while(|_| page.is_shared()).cloned().collect();
            let [Fit { file, bias, .. }] = fits[..] else { continue };
            let identity = Identity::Exactly(vec![(file, bias)]);
            let variant = self.add(page.address, identity, page.fingerprint.clone(), fits);
            let variants = &mut self.pages[*id as usize].variants;
            if !variants.contains(&variant) {
                variants.push(variant);
                self.revision += 1;
            }
            *id = self.witness(variant, true);
        }
    }

    /// Takes note that `page` is in a sample, and gives the page that stands for it.
    ///
    /// A kernel patches itself, and firmware keeps data beside its code, so a privileged page's first
    /// version stands for the later ones. Two programs, though, may differ in one constant.
    #[inline]
    pub fn witness(&mut self, page: PageId, is_user: bool) -> PageId {
        match &self[page] {
            Page { is_user: Some(_), .. } if is_user => page,
            Page { original: Some(original), .. } => *original,
            _ => self.witness_anew(page, is_user),
        }
    }

    /// The same for a page that has been witnessed.
    pub fn stand_in(&self, page: PageId, is_user: bool) -> PageId {
        self[page].original.filter(|_| !is_user).unwrap_or(page)
    }

    fn witness_anew(&mut self, page: PageId, is_user: bool) -> PageId {
        self.revision += 1;
        self.pages[page as usize].is_user.get_or_insert(is_user);
        if is_user {
            return page;
        }
        let this = &self.pages[page as usize];
        let originals = self.originals.entry(this.address).or_default();
        let earlier =
            originals.iter().copied().find(|it| this.is_version_of(&self.pages[*it as usize]));
        originals.extend(earlier.is_none().then_some(page));
        *self.pages[page as usize].original.insert(earlier.unwrap_or(page))
    }

    /// Takes note that code in `caller` has led to `callee`, with one privilege. They are then in one
    /// address space, so a file that is the one's has to be the other's if it has code there.
    #[inline]
    pub fn witness_call(&mut self, caller: PageId, callee: PageId) {
        let Page { address, fingerprint, fits, .. } = &self.pages[callee as usize];
        if !fits.is_empty() || fingerprint.is_none() {
            return;
        }
        let callers = &self.pages[caller as usize].fits;
        for fit in callers.iter().take_while(|fit| fit.score() == callers[0].score()) {
            let code = self.catalog.code_in(fit.file, None, fit.bias, *address);
            if !self.catalog.files[fit.file].is_relocatable
                && code.map(|(_, bytes)| bytes.len()).sum::<usize>() >= LEAST_TELLING_BYTES
            {
                self.revision += u64::from(self.contradictions.insert((fit.file, *address)));
            }
        }
    }
}
