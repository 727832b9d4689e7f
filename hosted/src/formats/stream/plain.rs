//! Gives the lines of a log as a person would see them: without the escapes of JSON and XML, and
//! with a terminal's control sequences carried out.

use anstyle_parse::{Params, Parser, Perform};
use perfmon_core::stream::{LINE_PREFIX, MAGIC};

const ESC: u8 = 0x1b;
/// Stands for every character outside ASCII, since none is part of a packet.
const OTHER: u8 = b'?';
/// A line that is this long will not be corrected to start with the prefix.
const PREFIX_KNOWN_AT: usize = LINE_PREFIX.len() + 4;

/// The lines from a possible packet's `@` up to the next packet.
pub struct Lines<'a> {
    text: &'a [u8],
    /// How much of the text has been read.
    pub at: usize,
    last: u8,
    parser: Parser,
    screen: Screen,
}

/// Why a line ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Break,
    NextPacket,
    OutOfText,
    /// It is the first, and does not start as a packet's line does.
    NoPrefix,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, last: 0, parser: Parser::default(), screen: Screen::default() }
    }

    pub fn next_line(&mut self) -> (&[u8], End) {
        let first = self.at == 0;
        self.screen.line.clear();
        let end = loop {
            let rest = &self.text[self.at..];
            if rest.is_empty() {
                break End::OutOfText;
            }
            if self.at != 0 && starts_packet(rest) {
                break End::NextPacket;
            }
            let (byte, len) = unescape(rest, self.last);
            (self.at, self.last) = (self.at + len, byte);
            self.parser.advance(&mut self.screen, if byte.is_ascii() { byte } else { OTHER });
            if std::mem::take(&mut self.screen.left_line) {
                break End::Break;
            }
            if first && self.screen.line.len() == PREFIX_KNOWN_AT && !self.screen.has_prefix() {
                break End::NoPrefix;
            }
        };
        (&self.screen.line, if first && !self.screen.has_prefix() { End::NoPrefix } else { end })
    }
}

/// A quick test of whether `text` can start with the prefix, which a fold or an escape may split.
pub fn may_start_line(text: &[u8]) -> bool {
    match text.iter().zip(LINE_PREFIX.bytes()).position(|(byte, expected)| *byte != expected) {
        None => true,
        Some(0) => false,
        // A character that is typed and rubbed out again comes before its control sequence.
        Some(at) => text[at..]
            .iter()
            .take(3)
            .any(|byte| byte.is_ascii_control() || b"\\&#\"".contains(byte)),
    }
}

fn starts_packet(text: &[u8]) -> bool {
    match text {
        [b'@', ..] => text.starts_with(LINE_PREFIX.as_bytes()),
        [first, ..] => *first == MAGIC[0] && text.starts_with(&MAGIC),
        [] => false,
    }
}

/// The first character of `text`, which follows `last`, and how many bytes spell it. A log does
/// not say what it is wrapped in, but base64 has none of the characters that begin an escape.
fn unescape(text: &[u8], last: u8) -> (u8, usize) {
    let first_of = |text: &str| text.bytes().next();
    let escape = match text {
        // This ends a terminal's control string, and in JSON it is doubled.
        [b'\\', rest @ ..] if last == ESC => {
            Some((b'\\', 1 + usize::from(rest.starts_with(b"\\"))))
        }
        [b'\\', rest @ ..] => {
            // JSON inside JSON doubles the backslashes.
            let slashes = 1 + rest.iter().take(7).take_while(|byte| **byte == b'\\').count();
            let len = if text.get(slashes) == Some(&b'u') { 5 } else { 1 };
            let json = text.get(slashes..slashes + len).and_then(|code| {
                let string: String =
                    serde_json::from_slice(&[b"\"\\", code, b"\""].concat()).ok()?;
                Some((first_of(&string)?, slashes + len))
            });
            json.or(Some((b'\\', slashes)))
        }
        [b'&', ..] => text.iter().take(12).position(|byte| *byte == b';').and_then(|end| {
            let entity = str::from_utf8(&text[..=end]).ok()?;
            Some((first_of(&quick_xml::escape::unescape(entity).ok()?)?, end + 1))
        }),
        // XML 1.0 cannot hold the escape character, so pytest writes this.
        [b'#', b'x', b'1', b'B', ..] => Some((ESC, 4)),
        _ => None,
    };
    escape.unwrap_or((text[0], 1))
}

/// The line that a terminal's cursor is on.
#[derive(Default)]
struct Screen {
    line: Vec<u8>,
    left_line: bool,
    /// The cursor has been saved, so what is drawn until it returns is elsewhere: a status line.
    away: bool,
}

impl Screen {
    /// Whether the line starts with the prefix, or is a start of it.
    fn has_prefix(&self) -> bool {
        self.line.iter().zip(LINE_PREFIX.bytes()).all(|(byte, expected)| *byte == expected)
    }

    fn back(&mut self, columns: usize) {
        self.line.truncate(self.line.len().saturating_sub(columns));
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        if !self.away {
            self.line.push(character as u8);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => (self.left_line, self.away) = (true, false),
            _ if self.away => {}
            b'\r' => self.left_line = true,
            b'\t' => self.print(' '),
            0x08 => self.back(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: u8) {
        match action {
            b's' | b'u' => self.away = action == b's',
            _ if self.away => {}
            b'C' => self.print(' '),
            b'D' => self.back(params.iter().next().map_or(1, |count| count[0].max(1).into())),
            b'A' | b'B' | b'E'..=b'H' | b'd' | b'f' => self.left_line = true,
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, byte: u8) {
        match byte {
            b'7' | b'8' => self.away = byte == b'7',
            b'D' | b'E' => self.left_line = true,
            _ => {}
        }
    }
}
