//! Reads the fields of perf's structures. `None` means that the bytes ended first.

use super::attr::read;

#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

/// One counter of a `read`, or of a sample that carries one.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only `stat` reads the times"))]
pub struct Reading {
    pub id: u64,
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
    pub lost: u64,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes(4)?.first_chunk()?))
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(8)?.first_chunk()?))
    }

    /// A field that is there only if `present`.
    #[inline]
    pub fn u64_if(&mut self, present: bool) -> Option<Option<u64>> {
        if present { self.u64().map(Some) } else { Some(None) }
    }

    /// `count` items of `size` bytes.
    #[inline]
    pub fn array(&mut self, count: u64, size: usize) -> Option<&'a [u8]> {
        self.bytes(usize::try_from(count).ok()?.checked_mul(size)?)
    }

    /// The counters of a `read` in `format`.
    pub fn readings(&mut self, format: u64, mut each: impl FnMut(Reading)) -> Option<()> {
        let has = |bit| format & bit != 0;
        let first = self.u64()?;
        let enabled = self.u64_if(has(read::TIME_ENABLED))?.unwrap_or(0);
        let running = self.u64_if(has(read::TIME_RUNNING))?.unwrap_or(0);
        for _ in 0..if has(read::GROUP) { first } else { 1 } {
            let value = self.u64_if(has(read::GROUP))?.unwrap_or(first);
            let (id, lost) = (
                self.u64_if(has(read::ID))?.unwrap_or(0),
                self.u64_if(has(read::LOST))?.unwrap_or(0),
            );
            each(Reading { id, value, enabled, running, lost });
        }
        Some(())
    }
}

/// The text before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
