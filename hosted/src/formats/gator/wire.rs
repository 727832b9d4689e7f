//! gator's packed integers, strings and packets.

use std::io::{self, Read, Write};

use anyhow::Result;

/// Real packets stay under the largest buffer, of 16 MiB.
const MAX_PACKET: u64 = 64 << 20;

/// `None` means that the packet ended first.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn int(&mut self) -> Option<i64> {
        leb128::read::signed(&mut self.0).ok()
    }

    pub fn bytes(&mut self, len: i64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        self.int().and_then(|len| self.bytes(len))
    }

    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = self.0.split_off(..memchr::memchr(0, self.0)?);
        self.0.split_off_first().and(text)
    }

    pub fn le32(&mut self) -> Option<i64> {
        Some(u32::from_le_bytes(*self.bytes(4)?.first_chunk()?).into())
    }
}

/// Passes on each packet's payload. Returns what ended them, if not the end of the input.
pub fn for_each_packet(
    mut input: impl Read,
    mut each: impl FnMut(Reader<'_>) -> Result<()>,
) -> Result<Option<&'static str>> {
    let mut bytes = Vec::new();
    let mut take = |len: u64, bytes: &mut Vec<u8>| {
        bytes.clear();
        input.by_ref().take(len).read_to_end(bytes).map(|read| read as u64 == len)
    };
    loop {
        if !take(4, &mut bytes)? {
            return Ok((!bytes.is_empty()).then_some("the last packet is cut short"));
        }
        let len = Reader(&bytes).le32().unwrap_or(0) as u64;
        if len > MAX_PACKET {
            return Ok(Some("a packet is over the limit of 64 MiB, so the rest cannot be read"));
        }
        if !take(len, &mut bytes)? {
            return Ok(Some("the last packet is cut short"));
        }
        each(Reader(&bytes))?;
    }
}

/// A payload that is being put together.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn ints(&mut self, values: &[i64]) -> &mut Self {
        // A vector takes every write.
        values.iter().for_each(|value| _ = leb128::write::signed(&mut self.0, *value));
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        self.ints(&[text.len() as i64]).bytes(text)
    }

    pub fn c_string(&mut self, text: &[u8]) -> &mut Self {
        self.bytes(crate::formats::perf::fields::until_nul(text)).bytes(&[0])
    }

    /// Writes the payload as a packet, and begins another.
    pub fn send(&mut self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&(self.0.len() as u32).to_le_bytes())?;
        out.write_all(&std::mem::take(&mut self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_have_the_bytes_that_gator_writes() {
        let seen: [(i64, &[u8]); 5] = [
            (63, &[0x3f]),
            (64, &[0xc0, 0]),
            (-65, &[0xbf, 0x7f]),
            (429_389, &[0xcd, 0x9a, 0x1a]),
            (0xffff_ffff_8100_0000_u64 as i64, &[0x80, 0x80, 0x80, 0x88, 0x78]),
        ];
        for (value, bytes) in seen {
            assert_eq!(
                (&Writer::default().ints(&[value]).0[..], Reader(bytes).int()),
                (bytes, Some(value))
            );
        }
    }
}
