//! Picks packets out of a byte stream that they share with anything else.

use std::io::Read;

use anyhow::Result;
use perfmon_core::DecodeErrorKind;
use perfmon_core::stream::{LINE_PREFIX, MAGIC, MAX_PACKET_BYTES, Packet};

use super::plain::may_start_line;
use super::unfold::{Unfolded, decode, is_digit, unfold};

pub enum Piece<'a> {
    Packet(Packet<'a>),
    /// Bytes that are no part of a packet.
    Other(&'a [u8]),
    /// Something that starts as a packet does, and is not one that can be read.
    Bad(DecodeErrorKind),
}

pub type Each<'a> = &'a mut dyn FnMut(Piece<'_>) -> Result<()>;

/// A packet's lines, with room for timestamps, escapes and colour codes on each.
const MAX_LINES: usize = 16 * MAX_PACKET_BYTES;
/// Searches for a packet that fail may overlap. Each input byte pays for this much of that.
const RETRY_CREDIT: usize = 16;

#[derive(Default)]
pub struct Scanner {
    pending: Vec<u8>,
    /// How many of the first pending bytes have been passed on by [`Scanner::idle`].
    shown: usize,
    /// A packet's line has ended up to here, but its padding and line break may yet come.
    after_line: bool,
    credit: usize,
    packet: Vec<u8>,
}

/// What the bytes at a possible start of a packet turn out to be.
enum Match {
    Taken(usize),
    NeedMore,
    No,
}

/// Passes on the pieces of all of `input`.
pub fn scan(mut input: impl Read, each: Each<'_>) -> Result<()> {
    let (mut scanner, mut bytes) = (Scanner::default(), vec![0; 256 << 10]);
    loop {
        match input.read(&mut bytes)? {
            0 => return scanner.finish(each),
            len => scanner.feed(&bytes[..len], each)?,
        }
    }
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

    /// Passes on what is only waiting to see whether it is part of a packet: a typed `@`, or the
    /// lines after a packet's line that is too short.
    pub fn idle(&mut self, each: Each<'_>) -> Result<()> {
        let from = match &self.pending[..] {
            text if text.starts_with(LINE_PREFIX.as_bytes()) => {
                memchr::memchr(b'\n', text).map_or(text.len(), |end| end + 1)
            }
            [b'@', ..] => 0,
            _ => return Ok(()),
        };
        let unshown = &self.pending[from.max(self.shown)..];
        if !unshown.is_empty() {
            self.shown = self.pending.len();
            each(Piece::Other(unshown))?;
        }
        Ok(())
    }

    fn scan(&mut self, at_end: bool, each: Each<'_>) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        let (mut at, mut other) = (0, std::mem::take(&mut self.shown));
        loop {
            while self.after_line && at < pending.len() {
                self.after_line = matches!(pending[at], b'=' | b'\r');
                at += usize::from(matches!(pending[at], b'=' | b'\r' | b'\n'));
                other = other.max(at);
            }
            let found = memchr::memchr2(MAGIC[0], LINE_PREFIX.as_bytes()[0], &pending[at..]);
            at = found.map_or(pending.len(), |offset| at + offset);
            let rest = &pending[at..];
            let binary = rest.iter().zip(MAGIC).all(|(byte, magic)| *byte == magic);
            let line = may_start_line(rest);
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
                Match::Taken(len) => (at, other) = (at + len, other.max(at + len)),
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
        let text = bytes.strip_prefix(LINE_PREFIX.as_bytes()).unwrap_or_default();
        let decoded = decode(text, &mut self.packet);
        let kind = match decoded
            .and_then(|len| Ok((len, Packet::parse(&self.packet).map_err(|error| error.kind())?)))
        {
            Ok((len, packet)) => {
                each(Piece::Packet(packet))?;
                self.after_line = true;
                return Ok(Match::Taken(LINE_PREFIX.len() + len));
            }
            Err(kind) => kind,
        };

        let limit = MAX_LINES.min(self.credit);
        let lines = &bytes[..bytes.len().min(limit)];
        match unfold(lines, at_end || lines.len() == limit, &mut self.packet) {
            Unfolded::NeedMore => return Ok(Match::NeedMore),
            Unfolded::Whole(len) => {
                each(
                    Packet::parse(&self.packet)
                        .map_or_else(|error| Piece::Bad(error.kind()), Piece::Packet),
                )?;
                self.after_line = bytes[..len].ends_with(b"\r");
                return Ok(Match::Taken(len));
            }
            Unfolded::Failed(searched) => self.credit -= searched,
        }
        // A mention of the prefix in the kernel's own words has no digits after it.
        let len @ 4.. = text.iter().take_while(|byte| is_digit(byte)).count() else {
            return Ok(Match::No);
        };
        each(Piece::Bad(kind))?;
        self.after_line = true;
        Ok(Match::Taken(LINE_PREFIX.len() + len))
    }
}
