//! Picks packets out of a byte stream that they share with anything else.

use anyhow::Result;
use base64::Engine;
use perfmon_core::DecodeErrorKind;
use perfmon_core::stream::{LINE_PREFIX, MAGIC, MAX_PACKET_BYTES, Packet};

pub enum Piece<'a> {
    Packet(Packet<'a>),
    /// Bytes that are no part of a packet.
    Other(&'a [u8]),
    /// Something that starts as a packet does, and is not one that can be read.
    Bad(DecodeErrorKind),
}

pub type Each<'a> = &'a mut dyn FnMut(Piece<'_>) -> Result<()>;

/// A packet's line, with room for line breaks and colour codes.
const MAX_LINE: usize = 2 * MAX_PACKET_BYTES;
/// Binary packets that fail their checksum may overlap. Each input byte pays for this much of that.
const RETRY_CREDIT: usize = 16;

#[derive(Default)]
pub struct Scanner {
    pending: Vec<u8>,
    /// How many of the first pending bytes have been passed on by [`Scanner::idle`].
    shown: usize,
    /// A packet's line has ended up to here, but its line break may yet come.
    after_line: bool,
    credit: usize,
    digits: Vec<u8>,
    packet: Vec<u8>,
}

/// What the bytes at a possible start of a packet turn out to be.
enum Match {
    Taken(usize),
    NeedMore,
    No,
}

impl Scanner {
    pub fn feed(&mut self, bytes: &[u8], each: Each<'_>) -> Result<()> {
        self.credit = self.credit.saturating_add(bytes.len() * RETRY_CREDIT);
        self.pending.extend_from_slice(bytes);
        self.scan(false, each)
    }

    pub fn finish(&mut self, each: Each<'_>) -> Result<()> {
        self.scan(true, each)
    }

    /// Passes on a typed `@` that is only waiting to see whether a prefix follows.
    pub fn idle(&mut self, each: Each<'_>) -> Result<()> {
        if self.pending.len() < LINE_PREFIX.len() && self.pending.starts_with(b"@") {
            let shown = std::mem::replace(&mut self.shown, self.pending.len());
            each(Piece::Other(&self.pending[shown..]))?;
        }
        Ok(())
    }

    fn scan(&mut self, at_end: bool, each: Each<'_>) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        let (mut at, mut other) = (0, std::mem::take(&mut self.shown));
        loop {
            while self.after_line && at < pending.len() {
                self.after_line = pending[at] == b'\r';
                at += usize::from(matches!(pending[at], b'\r' | b'\n'));
                other = at;
            }
            let found = memchr::memchr2(MAGIC[0], LINE_PREFIX.as_bytes()[0], &pending[at..]);
            at = found.map_or(pending.len(), |offset| at + offset);
            let rest = &pending[at..];
            let begins =
                |prefix: &[u8]| rest.iter().zip(prefix).all(|(byte, expected)| byte == expected);
            let (binary, line) = (begins(&MAGIC), begins(LINE_PREFIX.as_bytes()));
            if !binary && !line {
                at += 1;
                continue;
            }
            if other < at {
                each(Piece::Other(&pending[std::mem::replace(&mut other, at)..at]))?;
            }
            let found = match rest {
                [] => Match::NeedMore,
                _ if binary => self.binary(rest, at_end, each)?,
                _ => self.line(rest, at_end, each)?,
            };
            match found {
                Match::Taken(len) => (at, other) = (at + len, at + len),
                Match::No => at += 1,
                Match::NeedMore => break,
            }
        }
        self.shown = other - at;
        pending.drain(..at);
        self.pending = pending;
        Ok(())
    }

    fn binary(&mut self, bytes: &[u8], at_end: bool, each: Each<'_>) -> Result<Match> {
        let error = match Packet::parse(bytes) {
            Ok(packet) => {
                return each(Piece::Packet(packet)).map(|()| Match::Taken(packet.bytes().len()));
            }
            Err(error) if error.kind() == DecodeErrorKind::Truncated && !at_end => {
                return Ok(Match::NeedMore);
            }
            Err(_) if bytes.len() < MAGIC.len() => return Ok(Match::No),
            Err(error) => error,
        };
        each(Piece::Bad(error.kind()))?;
        let checked = if error.kind() == DecodeErrorKind::Truncated { 0 } else { error.offset() };
        // The length may be what is damaged, so the next packet can start anywhere after the magic.
        let skip = if checked <= self.credit { MAGIC.len() } else { checked };
        self.credit = self.credit.saturating_sub(checked);
        Ok(Match::Taken(skip))
    }

    fn line(&mut self, bytes: &[u8], at_end: bool, each: Each<'_>) -> Result<Match> {
        let Some(text) = bytes.get(LINE_PREFIX.len()..) else {
            return Ok(if at_end { Match::No } else { Match::NeedMore });
        };
        let text = &text[..text.len().min(MAX_LINE)];
        let ends_here = at_end || text.len() == MAX_LINE;
        self.digits.clear();
        self.packet.clear();
        let (mut at, mut first_line) = (0, None);
        let kind = loop {
            let Some(len) = take_digits(&text[at..], &mut self.digits, ends_here) else {
                return Ok(Match::NeedMore);
            };
            at += len;
            first_line.get_or_insert(at);
            let (from, to) = (self.packet.len() / 3 * 4, self.digits.len() / 4 * 4);
            let decoded = base64::prelude::BASE64_STANDARD
                .decode_vec(&self.digits[from..to], &mut self.packet);
            let kind = match Packet::parse(&self.packet) {
                _ if decoded.is_err() => DecodeErrorKind::Corrupt("not base64"),
                Ok(packet) => {
                    each(Piece::Packet(packet))?;
                    self.after_line = true;
                    return Ok(Match::Taken(LINE_PREFIX.len() + at));
                }
                Err(error) => error.kind(),
            };
            // A terminal may have folded the line.
            let breaks = text[at..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            if kind != DecodeErrorKind::Truncated
                || breaks == 0
                || len == 0
                || self.digits.ends_with(b"=") && self.digits.len().is_multiple_of(4)
            {
                break kind;
            }
            at += breaks;
        };
        // A mention of the prefix in the kernel's own words has no digits after it.
        let Some(len @ 4..) = first_line else { return Ok(Match::No) };
        each(Piece::Bad(kind))?;
        self.after_line = true;
        Ok(Match::Taken(LINE_PREFIX.len() + len))
    }
}

/// Adds the base64 digits that `text` starts with, past any colour codes, and returns how many
/// bytes that took. `None` if more of them may come.
fn take_digits(text: &[u8], digits: &mut Vec<u8>, ends_here: bool) -> Option<usize> {
    let mut at = 0;
    loop {
        let is_digit = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
        let run = text[at..].iter().take_while(is_digit).count();
        let padding = text[at + run..].iter().take(2).take_while(|byte| **byte == b'=').count();
        digits.extend_from_slice(&text[at..at + run + padding]);
        at += run + padding;
        let code = match &text[at..] {
            [] | [0x1b] => None,
            [0x1b, b'[', code @ ..] if padding == 0 => {
                code.iter().position(|byte| (b'@'..=b'~').contains(byte))
            }
            _ => return Some(at),
        };
        match code {
            Some(len) => at += len + 3,
            None => return ends_here.then_some(at),
        }
    }
}
