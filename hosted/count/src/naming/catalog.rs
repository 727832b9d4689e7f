//! The files that a guest may run, and which of them fit a page.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use hashbrown::HashMap;

use crate::channel::{CHUNK_BYTES, Fingerprint, PAGE_BYTES, hash};

const CHUNK: u64 = CHUNK_BYTES as u64;
const PAGE: u64 = PAGE_BYTES as u64;
/// Bytes that occur in more places than this lead nowhere.
const MAX_REPEATS: usize = 64;
const MAX_TRIED: usize = 64;
/// Away from its link address, code has to agree in this many chunks.
const LEAST_SAME_IF_MOVED: u32 = 4;
/// A patch is short. Where another build differs, all that follows has moved.
const LONGEST_PATCH: u32 = 64;

/// Why a file is a candidate, the weakest reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// A search came upon it.
    Found,
    /// The user named it.
    Given,
    /// QEMU loads it.
    Booted,
    /// The user says that it runs with this load bias, whatever its bytes are.
    Forced(u64),
}

/// A file's code.
pub struct File {
    /// The link address and the bytes of each section, in order.
    pub pieces: Vec<(u64, &'static [u8])>,
    /// Each piece may lie anywhere. Otherwise they move together, and by whole pages.
    pub is_relocatable: bool,
    /// Gives the link addresses that relocations change, in order. It is called only if needed.
    pub relocated: Box<dyn Fn() -> Vec<Range<u64>>>,
    /// Why it is a candidate.
    pub trust: Trust,
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} file of {} pieces", self.trust, self.pieces.len())
    }
}

/// A file whose code may be what a page holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fit {
    /// Its index.
    pub file: usize,
    /// How far above its link addresses it then runs.
    pub bias: u64,
    /// The part of the page, as offsets.
    pub offsets: Range<u64>,
    /// How many chunks agree, leaving padding out.
    pub(super) same: u32,
    pub(super) different: u32,
    /// The code agrees again after its last difference, so nothing has moved.
    pub(super) ends_alike: bool,
}

impl Fit {
    pub(super) fn score(&self) -> i64 {
        i64::from(self.same) - i64::from(self.different)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.offsets.start < other.offsets.end && other.offsets.start < self.offsets.end
    }
}

/// Two chunks of a file.
#[derive(Debug)]
struct Sample {
    key: u32,
    file: u32,
    address: u64,
}

#[derive(Debug)]
pub struct Catalog {
    pub files: Vec<File>,
    relocated: Vec<OnceCell<Vec<Range<u64>>>>,
    /// By key.
    samples: Vec<Sample>,
    /// Those that have been the best for a page, the latest last.
    places: VecDeque<Place>,
}

/// A file, one of its pieces if they move apart, and a load bias.
type Place = (usize, Option<usize>, u64);

fn key(one: u16, other: u16) -> u32 {
    u32::from(one) << 16 | u32::from(other)
}

/// Zeros and no-ops are alike in all files.
fn is_padding(chunk: &[u8; CHUNK_BYTES]) -> bool {
    chunk[..4] == chunk[4..]
}

fn samples_of(index: usize, file: &File) -> impl Iterator<Item = Sample> {
    file.pieces.iter().flat_map(move |&(start, bytes)| {
        // A section of a module may lie at any even address, or at any multiple of 4 if it is large.
        let (first, step) = match (file.is_relocatable, bytes.len()) {
            (true, ..1024) => (0, 2),
            (true, _) => (0, 20),
            (false, ..65536) => (start.wrapping_neg() % CHUNK, 8),
            (false, _) => (start.wrapping_neg() % CHUNK, 64),
        };
        (first as usize..bytes.len()).step_by(step).filter_map(move |offset| {
            let [one, other, ..] = bytes[offset..].as_chunks().0 else { return None };
            let (key, address) = (key(hash(*one), hash(*other)), start.wrapping_add(offset as u64));
            (!is_padding(one)).then_some(Sample { key, file: index as u32, address })
        })
    })
}

impl Catalog {
    pub fn new(files: Vec<File>) -> Self {
        let each = files.iter().enumerate().flat_map(|(index, file)| samples_of(index, file));
        let mut samples: Vec<_> = each.collect();
        samples.sort_unstable_by_key(|sample| sample.key);
        let relocated = files.iter().map(|_| OnceCell::new()).collect();
        Self { files, relocated, samples, places: VecDeque::new() }
    }

    /// Those that fit the page at `address`, the best first.
    pub fn fits(&mut self, address: u64, page: &Fingerprint) -> Vec<Fit> {
        let mut votes = HashMap::<_, u32>::new();
        for (offset, pair) in (0..).step_by(CHUNK_BYTES).zip(page.0.windows(2)) {
            let key = key(pair[0], pair[1]);
            let found = &self.samples[self.samples.partition_point(|it| it.key < key)..];
            let found = found.iter().take_while(|it| it.key == key).take(MAX_REPEATS + 1);
            for sample in found.clone().filter(|_| found.clone().nth(MAX_REPEATS).is_none()) {
                let file = &self.files[sample.file as usize];
                let bias = (address + offset).wrapping_sub(sample.address);
                let piece = file.pieces.partition_point(|(start, _)| *start <= sample.address);
                let piece = file.is_relocatable.then(|| piece.saturating_sub(1));
                if file.is_relocatable || bias % PAGE == 0 && bias != 0 {
                    *votes.entry((sample.file as usize, piece, bias)).or_default() += 1;
                }
            }
        }
        let mut moved: Vec<_> = votes.into_iter().collect();
        moved.sort_unstable_by_key(|(place, votes)| (Reverse(*votes), *place));
        let linked = (0..self.files.len()).filter(|index| !self.files[*index].is_relocatable);
        let mut places: Vec<_> = linked.map(|index| (index, None, 0)).collect();
        places.extend(moved.into_iter().take(MAX_TRIED).map(|(place, _)| place));
        // A page may have too little to be looked up by: the end of a file, or one instruction over and over.
        places.extend(&self.places);
        places.sort_unstable();
        places.dedup();
        let compare = |place| Some((self.compare(place, address, page)?, place));
        let mut fits: Vec<_> = places.into_iter().filter_map(compare).collect();
        fits.sort_by_key(|(fit, _)| (Reverse(fit.score()), Reverse(self.files[fit.file].trust)));
        if let Some((_, best)) = fits.first() {
            self.places.retain(|place| place != best);
            self.places.push_back(*best);
            self.places.drain(..self.places.len().saturating_sub(MAX_TRIED));
        }
        fits.into_iter().map(|(fit, _)| fit).collect()
    }

    /// The fit that the user has ordered for the page at `address`.
    pub fn forced(&self, address: u64) -> Option<Fit> {
        self.files.iter().enumerate().find_map(|(file, File { trust, .. })| {
            let Trust::Forced(bias) = *trust else { return None };
            let offsets = hull(self.code_in(file, None, bias, address))?;
            Some(Fit { file, bias, offsets, same: 0, different: 1, ends_alike: false })
        })
    }

    /// The code that a file with this bias has in the page at `address`, with its offsets there.
    pub fn code_in(
        &self,
        file: usize,
        piece: Option<usize>,
        bias: u64,
        address: u64,
    ) -> impl Iterator<Item = (u64, &'static [u8])> + Clone {
        let pieces = &self.files[file].pieces;
        let pieces = piece.map_or(&pieces[..], |index| &pieces[index..=index]);
        pieces.iter().filter_map(move |&(start, bytes)| {
            let (ahead, behind) = (start.wrapping_add(bias), address.wrapping_sub(bias));
            let (offset, bytes) = match ahead.wrapping_sub(address) {
                offset @ ..PAGE => (offset, bytes),
                _ => (0, bytes.get(usize::try_from(behind.wrapping_sub(start)).ok()?..)?),
            };
            let len = bytes.len().min((PAGE - offset) as usize);
            (len != 0).then(|| (offset, &bytes[..len]))
        })
    }

    fn compare(&self, place: Place, address: u64, page: &Fingerprint) -> Option<Fit> {
        let (file, piece, bias) = place;
        let code = self.code_in(file, piece, bias, address);
        let mut fit = Fit {
            file,
            bias,
            offsets: hull(code.clone())?,
            same: 0,
            different: 0,
            ends_alike: true,
        };
        let (mut patch, mut has_any) = (0, false);
        for (start, bytes) in code {
            let first = start.next_multiple_of(CHUNK);
            let chunks = bytes.get((first - start) as usize..).unwrap_or_default().as_chunks().0;
            for (offset, chunk) in (first..).step_by(CHUNK_BYTES).zip(chunks) {
                if hash(*chunk) == page.0[(offset / CHUNK) as usize] {
                    has_any = true;
                    if !is_padding(chunk) {
                        (fit.same, patch) = (fit.same + 1, 0);
                    }
                } else if !self.is_relocated(file, (address + offset).wrapping_sub(bias)) {
                    (fit.different, patch) = (fit.different + 1, patch + 1);
                    if patch == LONGEST_PATCH {
                        return None;
                    }
                }
            }
        }
        fit.ends_alike = patch == 0;
        let least = match bias {
            _ if self.places.contains(&place) => 0,
            0 => 1,
            _ => LEAST_SAME_IF_MOVED,
        };
        (has_any && fit.same >= least && 3 * fit.same >= fit.different).then_some(fit)
    }

    /// Whether a relocation changes the chunk at the link address `start`.
    fn is_relocated(&self, file: usize, start: u64) -> bool {
        let all = self.relocated[file].get_or_init(&self.files[file].relocated);
        let next = all.get(all.partition_point(|bytes| bytes.end <= start));
        next.is_some_and(|bytes| bytes.start < start.saturating_add(CHUNK))
    }
}

fn hull(code: impl Iterator<Item = (u64, &'static [u8])>) -> Option<Range<u64>> {
    let each = code.map(|(offset, bytes)| offset..offset + bytes.len() as u64);
    each.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
}
