//! What tells one page of code from another, and cannot be turned back into its bytes.

/// The size of the pages that code is told by, whatever the guest's own is.
pub const PAGE_BYTES: usize = 4096;
pub const CHUNK_BYTES: usize = 8;
const CHUNKS: usize = PAGE_BYTES / CHUNK_BYTES;

/// A short hash of each chunk of a page. Traces store it, so it must never change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub Box<[u16; CHUNKS]>);

#[inline]
pub fn hash(chunk: [u8; CHUNK_BYTES]) -> u16 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = u64::from_le_bytes(chunk).wrapping_mul(ODD);
    ((mixed ^ mixed >> 32).wrapping_mul(ODD) >> 48) as u16
}

impl Fingerprint {
    /// That of a page with these bytes.
    pub fn of(page: &[u8; PAGE_BYTES]) -> Self {
        Self::from_hashes(page.as_chunks().0.iter().map(|chunk| hash(*chunk)))
    }

    fn from_hashes(hashes: impl Iterator<Item = u16>) -> Self {
        let mut all = Box::new([0; CHUNKS]);
        all.iter_mut().zip(hashes).for_each(|(slot, hash)| *slot = hash);
        Self(all)
    }

    /// Whether the page has `bytes` at `offset`, as far as they are whole chunks.
    pub fn agrees_with(&self, offset: usize, bytes: &[u8]) -> bool {
        let hashes = self.0.iter().skip(offset / CHUNK_BYTES);
        hashes.zip(bytes.as_chunks().0).all(|(ours, chunk)| *ours == hash(*chunk))
    }

    /// As a trace stores it.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|hash| hash.to_le_bytes()).collect()
    }

    /// `None` if `bytes` have another length.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let hashes = bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair));
        (bytes.len() == 2 * CHUNKS).then(|| Self::from_hashes(hashes))
    }

    /// The word that begins its description, and no block's.
    pub(crate) const MARK: u32 = 0;
    pub(crate) const WORDS: usize = CHUNKS / 2;

    pub(crate) fn to_words(&self) -> Vec<u32> {
        let pairs = self.0.as_chunks().0.iter();
        let words = pairs.map(|[low, high]| u32::from(*high) << 16 | u32::from(*low));
        [Self::MARK].into_iter().chain(words).collect()
    }

    /// From the words after the mark.
    pub(crate) fn from_words(words: impl Iterator<Item = u32>) -> Self {
        Self::from_hashes(
            words.take(Self::WORDS).flat_map(|word| [word as u16, (word >> 16) as u16]),
        )
    }
}
