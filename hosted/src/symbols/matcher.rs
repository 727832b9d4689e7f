//! Matches the pages that a guest runs with ELF files.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use perfmon_core::record::Image;
use perfmon_count::{File, PageId, Pages, Sight, Trust, Verdicts};

use super::binary::Binary;
use super::search::Candidate;
use crate::trace::description::pages::{PAGE_BYTES, PageKind};

/// An instruction that begins in one page can end this far into the next.
const OVERHANG: u64 = 15;

pub struct Known {
    pub binary: Rc<Binary>,
    pub trust: Trust,
    /// Absolute.
    pub path: PathBuf,
}

pub struct Matcher {
    pub files: Vec<Known>,
    pub pages: Pages,
    pub verdicts: Verdicts,
    sight: Sight,
}

impl Matcher {
    pub fn new(candidates: Vec<Candidate>, sight: Sight) -> Self {
        let code = |Candidate { binary, trust }: &Candidate| {
            let file = Rc::clone(binary);
            File {
                pieces: binary.code_pieces().collect(),
                is_relocatable: binary.is_relocatable(),
                relocated: Box::new(move || file.relocated_bytes().into()),
                trust: *trust,
            }
        };
        let pages = Pages::new(candidates.iter().map(code).collect());
        let files = candidates.into_iter().map(|Candidate { binary, trust }| {
            let path = std::path::absolute(&binary.path).unwrap_or_else(|_| binary.path.clone());
            Known { binary, trust, path }
        });
        Self { files: files.collect(), pages, verdicts: Verdicts::default(), sight }
    }

    /// Weighs the evidence so far, and gives the pages whose files change.
    pub fn revise(&mut self) -> Vec<PageId> {
        self.verdicts.revise(&self.pages, self.sight)
    }

    pub fn kind(&self, page: PageId) -> PageKind {
        let mut files = self.verdicts.parts(page).iter().map(|part| &self.files[part.file].binary);
        match self.pages[page].is_user {
            Some(true) => PageKind::User,
            _ if files.any(|file| file.is_relocatable()) => PageKind::Module,
            _ => PageKind::Privileged,
        }
    }

    /// One for each section of a file in `page`.
    pub fn images(&self, page: PageId, space: u64) -> impl Iterator<Item = Image<'_>> {
        let address = self.pages[page].address;
        self.verdicts.parts(page).iter().flat_map(move |part| {
            let Known { binary, path, .. } = &self.files[part.file];
            let linked = |offset: u64| (address + offset).wrapping_sub(part.bias);
            let overhang = if part.offsets.end == PAGE_BYTES { OVERHANG } else { 0 };
            let first = linked(part.offsets.start);
            let end = first.saturating_add(part.offsets.end - part.offsets.start + overhang);
            binary.code_pieces().filter_map(move |(start, bytes)| {
                let code = start.max(first)..end.min(start.saturating_add(bytes.len() as u64));
                let len = code.end.checked_sub(code.start).filter(|len| *len != 0)?;
                let (at, offset) =
                    (code.start.wrapping_add(part.bias), binary.offset_of_address(code.start));
                let name = path.as_os_str().as_bytes();
                (at.wrapping_sub(address) < PAGE_BYTES)
                    .then(|| Image::new(Some(space), at, len, offset, name, binary.identity()))
            })
        })
    }
}
