//! Finds the text on the console that starts or ends the profile.

use anstream::adapter::StripBytes;
use anyhow::{Result, ensure};

/// Text to wait for.
#[derive(Clone)]
pub struct Text {
    pub given: String,
    plain: Vec<u8>,
}

impl Text {
    pub fn parse(given: &str) -> Result<Self> {
        let mut stream = Stream::default();
        stream.push(given.as_bytes());
        ensure!(!stream.unsearched.is_empty(), "it has nothing to look for");
        Ok(Self { given: given.into(), plain: stream.unsearched })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Phase {
    Before,
    Within,
    After,
}

/// One output of the command, without its colours and carriage returns.
#[derive(Default)]
pub struct Stream {
    escapes: StripBytes,
    /// What may yet be the start of the text.
    unsearched: Vec<u8>,
}

impl Stream {
    fn push(&mut self, bytes: &[u8]) {
        let plain = self.escapes.strip_next(bytes).flatten();
        self.unsearched.extend(plain.filter(|byte| **byte != b'\r'));
    }
}

pub struct Bounds {
    from: Option<Text>,
    until: Option<Text>,
    pub phase: Phase,
}

impl Bounds {
    pub fn new(from: Option<Text>, until: Option<Text>) -> Self {
        Self { phase: if from.is_some() { Phase::Before } else { Phase::Within }, from, until }
    }

    /// Takes the next `bytes` of `stream`.
    pub fn read(&mut self, stream: &mut Stream, bytes: &[u8]) {
        stream.push(bytes);
        loop {
            let (text, next) = match (self.phase, &self.from, &self.until) {
                (Phase::Before, Some(from), _) => (&from.plain, Phase::Within),
                (Phase::Within, _, Some(until)) => (&until.plain, Phase::After),
                _ => return stream.unsearched.clear(),
            };
            let Some(at) = memchr::memmem::find(&stream.unsearched, text) else {
                stream.unsearched.drain(..stream.unsearched.len().saturating_sub(text.len() - 1));
                return;
            };
            stream.unsearched.drain(..at + text.len());
            self.phase = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phase_after(from: &str, until: &str, console: &[u8], piece_len: usize) -> Phase {
        let mut bounds = Bounds::new(Text::parse(from).ok(), Text::parse(until).ok());
        let mut stream = Stream::default();
        console.chunks(piece_len).for_each(|piece| bounds.read(&mut stream, piece));
        bounds.phase
    }

    #[test]
    fn text_is_found_however_it_is_split_and_coloured() {
        let console = "\x1bc\x1b[2Jbye\r\n[ \x1b[1;32mOK\x1b[0m ] größe\r\nnext $ ".as_bytes();
        let console = [b"\xff\0", console].concat();
        for (from, until, phase) in [
            ("[ OK ] größe", "", Phase::Within),
            ("größe\nnext", "$ ", Phase::After),
            ("", "bye", Phase::After),
            // The end is looked for only after the start.
            ("OK", "bye", Phase::Within),
            ("OK", "OK", Phase::Within),
            ("32m", "bye", Phase::Before),
        ] {
            for piece_len in 1..=console.len() {
                assert_eq!(phase_after(from, until, &console, piece_len), phase, "{from} {until}");
            }
        }
    }
}
