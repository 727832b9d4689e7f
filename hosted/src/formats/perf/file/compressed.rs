//! Unpacks the records that `perf record -z` has compressed.
//!
//! They are one zstd stream, cut into pieces at any byte, and perf never ends its frame.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Result, ensure};
use ruzstd::decoding::StreamingDecoder;

/// Copies of stacks pack about a hundred times.
const MAX_RATIO: u64 = 4096;
/// An empty block that says that it is the last.
const END_OF_FRAME: [u8; 3] = [1, 0, 0];

/// The pieces so far.
pub struct Packed(BufWriter<File>);

pub struct Unpacked {
    pub file: File,
    /// Why the rest could not be unpacked.
    pub failure: Option<String>,
}

impl Packed {
    pub fn new() -> Result<Self> {
        Ok(Self(BufWriter::new(tempfile::tempfile()?)))
    }

    pub fn add(&mut self, piece: &[u8]) -> Result<()> {
        Ok(self.0.write_all(piece)?)
    }

    pub fn unpack(mut self) -> Result<Unpacked> {
        self.add(&END_OF_FRAME)?;
        let mut packed = self.0.into_inner()?;
        let (size, mut file) = (packed.stream_position()?, tempfile::tempfile()?);
        packed.rewind()?;
        let (mut input, mut room, mut failure) =
            (BufReader::new(packed), size.saturating_mul(MAX_RATIO), None);
        while failure.is_none() && input.stream_position()? + (END_OF_FRAME.len() as u64) < size {
            match unpack_frame(&mut input, room, &mut file)? {
                Ok(bytes) => room -= bytes,
                Err(error) => failure = Some(error),
            }
            ensure!(
                room != 0,
                "its compressed records unpack to over {MAX_RATIO} times their size, the limit"
            );
        }
        Ok(Unpacked { file, failure })
    }
}

/// The outer error is one of writing, and the inner one of the frame.
fn unpack_frame(
    input: impl BufRead,
    room: u64,
    file: &mut File,
) -> io::Result<Result<u64, String>> {
    let mut frame = match StreamingDecoder::new(input) {
        Ok(frame) => frame.take(room),
        Err(error) => return Ok(Err(error.to_string())),
    };
    let mut bytes = vec![0; 256 << 10];
    loop {
        match frame.read(&mut bytes) {
            Ok(0) => return Ok(Ok(room - frame.limit())),
            Ok(len) => file.write_all(&bytes[..len])?,
            Err(error) => return Ok(Err(error.to_string())),
        }
    }
}
