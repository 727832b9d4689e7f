//! Puts together a packet whose line has been folded, coloured or escaped.
//!
//! Nothing marks which part of a later line continues a packet and which is a timestamp, a quote
//! mark or the kernel's own words. So a few ways to choose are followed side by side, and the
//! packet's length and checksum say which was right.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use perfmon_core::DecodeErrorKind;
use perfmon_core::stream::{LINE_PREFIX, MAGIC, MAX_PACKET_BYTES, Packet};

use super::plain::{End, Lines};

/// So many digits hold a packet's magic number and length.
const HEAD_DIGITS: usize = 12;
/// A packet's header and checksum.
const ENVELOPE_BYTES: usize = MAX_PACKET_BYTES - u16::MAX as usize;
/// Few words of a log are as long as this, and few folds are narrower.
const LONG_WORD: usize = 20;
/// The most lines that may lie between two parts of a packet.
const MAX_LINES_BETWEEN: usize = 32;

pub fn is_digit(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

/// How many digits, without padding, the packet has that starts with `digits`.
fn digits_in_packet(digits: &[u8]) -> Result<usize, DecodeErrorKind> {
    let mut head = [0; HEAD_DIGITS / 4 * 3];
    let digits = digits.get(..HEAD_DIGITS).ok_or(DecodeErrorKind::Truncated)?;
    if BASE64.decode_slice(digits, &mut head).is_err() || !head.starts_with(&MAGIC) {
        return Err(DecodeErrorKind::Corrupt("no magic number"));
    }
    let bytes = ENVELOPE_BYTES + usize::from(u16::from_le_bytes([head[6], head[7]]));
    Ok((bytes * 4).div_ceil(3))
}

/// Decodes the packet that `digits` starts with, unchecked, and returns how many digits it has.
pub fn decode(digits: &[u8], packet: &mut Vec<u8>) -> Result<usize, DecodeErrorKind> {
    let digits = digits.get(..digits_in_packet(digits)?).ok_or(DecodeErrorKind::Truncated)?;
    packet.clear();
    BASE64.decode_vec(digits, packet).map_err(|_| DecodeErrorKind::Corrupt("not base64"))?;
    Ok(digits.len())
}

/// Which of a line's words, or runs of digits, continues the packet.
#[derive(Clone, Copy)]
enum Choice {
    /// The one that ends the line, after any timestamp, indentation or quote mark.
    AtEnd,
    /// That one without its first digit, which is a diff's `+` or a terminal's redrawn column.
    AtEndLessOne,
    /// The last, which punctuation may follow.
    Last,
    /// The longest, if it is long, so that other lines and fields may lie between.
    Long,
}

impl Choice {
    fn of<'a>(self, line: &[u8], words: &[&'a [u8]]) -> Option<&'a [u8]> {
        let at_end = words.last().filter(|word| line.trim_ascii_end().ends_with(word));
        match self {
            Self::AtEnd => at_end.copied(),
            Self::AtEndLessOne => at_end.map(|word| &word[1..]),
            Self::Last => words.last().copied(),
            Self::Long => {
                let long = words.iter().filter(|word| word.len() >= LONG_WORD);
                long.max_by_key(|word| word.len()).copied()
            }
        }
    }
}

/// One way to put the packet together.
struct Attempt {
    choice: Choice,
    /// Equal lines may be a log's repeat, or just a run of equal samples.
    drops_repeats: bool,
    digits: Vec<u8>,
    /// The length of the last part, if its repeat may come next.
    last_part: usize,
    lines_between: usize,
}

impl Attempt {
    /// Whether one of `words` completes the packet, which is then in `packet`.
    fn finish(&self, words: &[&[u8]], packet: &mut Vec<u8>) -> bool {
        let Ok(total) = digits_in_packet(&self.digits) else { return false };
        let left = total.saturating_sub(self.digits.len());
        // The last part may be short, and so need not be the word that would be chosen.
        let fitting =
            words.iter().filter(|word| matches!(word.len().checked_sub(left), Some(0 | 1)));
        let mut ends = fitting.take(8).map(|word| &word[word.len() - left..]);
        ends.any(|end| is_packet(&[&self.digits, end].concat(), packet))
    }

    fn add(&mut self, part: Option<&[u8]>) {
        let Some(part) = part.filter(|part| !part.is_empty()) else {
            self.lines_between += 1;
            return;
        };
        if self.drops_repeats && part.len() == self.last_part && self.digits.ends_with(part) {
            self.last_part = 0;
        } else {
            self.digits.extend_from_slice(part);
            (self.last_part, self.lines_between) = (part.len(), 0);
        }
    }

    fn wants_more(&self) -> bool {
        self.lines_between <= MAX_LINES_BETWEEN
            && match digits_in_packet(&self.digits) {
                Ok(total) => self.digits.len() < total,
                Err(kind) => kind == DecodeErrorKind::Truncated,
            }
    }
}

/// Whether `digits` start with a packet, of whatever version, whose checksum is right.
fn is_packet(digits: &[u8], packet: &mut Vec<u8>) -> bool {
    decode(digits, packet).is_ok()
        && matches!(
            Packet::parse(packet).map_err(|error| error.kind()),
            Ok(_) | Err(DecodeErrorKind::NewerVersion(_))
        )
}

pub enum Unfolded {
    /// The packet lay in so many bytes.
    Whole(usize),
    NeedMore,
    /// So many bytes were searched in vain.
    Failed(usize),
}

/// Reads the packet whose line may start `text` into `packet`.
pub fn unfold(text: &[u8], ends_here: bool, packet: &mut Vec<u8>) -> Unfolded {
    let (mut lines, mut attempts) = (Lines::new(text), Vec::new());
    loop {
        let (line, end) = lines.next_line();
        match end {
            End::NoPrefix => return Unfolded::Failed(lines.at),
            End::OutOfText if !ends_here => return Unfolded::NeedMore,
            _ => {}
        }
        let whole = if attempts.is_empty() {
            // If the prefix itself is folded, its rest is passed over like a timestamp.
            let rest = line.get(LINE_PREFIX.len()..).unwrap_or_default();
            let digits = rest.split(|byte| !is_digit(byte)).next().unwrap_or_default();
            for choice in [Choice::AtEnd, Choice::AtEndLessOne, Choice::Last, Choice::Long] {
                attempts.extend([false, true].map(|drops_repeats| Attempt {
                    choice,
                    drops_repeats,
                    digits: digits.into(),
                    last_part: 0,
                    lines_between: 0,
                }));
            }
            is_packet(digits, packet)
        } else {
            let words: Vec<_> =
                line.split(|byte| !is_digit(byte)).filter(|word| !word.is_empty()).collect();
            attempts.iter_mut().any(|attempt| {
                attempt.finish(&words, packet) || {
                    attempt.add(attempt.choice.of(line, &words));
                    is_packet(&attempt.digits, packet)
                }
            })
        };
        if whole {
            return Unfolded::Whole(lines.at);
        }
        attempts.retain(Attempt::wants_more);
        if attempts.is_empty() || end != End::Break {
            return Unfolded::Failed(lines.at);
        }
    }
}
