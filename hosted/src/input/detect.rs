//! Tells the kind of an input from its content.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};
use perfmon_core::stream::MAGIC;

use super::Choices;
use crate::formats::memory::Dump;
use crate::formats::stream::Stream;
use crate::formats::{fuchsia, gator, perf};
use crate::os::files::{decoded, folder_of};
use crate::os::inputs::open_given;
use crate::trace::Source;

const HEAD_BYTES: u64 = 64 << 10;

/// Files that people give by mistake, by their first bytes.
const OTHER_KINDS: [(&[u8], &str); 10] = [
    (b"2ELIFREP", "a big-endian perf.data, which perfmon does not read"),
    (b"PERFFILE", "a perf.data of the first version, which perfmon does not read"),
    (b"\x7fELF", "an ELF program and not a trace; give it with --elf"),
    (b"\x1f\x8b", "gzip data, such as a pprof profile; if it is a trace, decompress it first"),
    (b"\x28\xb5\x2f\xfd", "zstd data; decompress it first"),
    (b"\xfd7zXZ", "xz data; decompress it first"),
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (b"\x89PNG", "a PNG image and not a trace"),
    (b"%PDF", "a PDF document and not a trace"),
    (b"makedumpfile", "a compressed memory dump; dump the guest as ELF or raw memory"),
];

pub fn open(path: &Path, choices: &Choices, notices: &mut Vec<String>) -> Result<Box<dyn Source>> {
    if path.is_dir() {
        return Ok(Box::new(gator::Capture::open(path, None)?));
    }
    let file = open_given(path)?;
    let mut head = Vec::new();
    decoded(&file)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    if head.is_empty() {
        bail!("it is empty");
    }
    if head.starts_with(perf::file::MAGIC) {
        return Ok(Box::new(perf::file::PerfData::open(file)?));
    }
    if gator::is_data(&head) {
        return Ok(Box::new(gator::Capture::open(folder_of(path), Some(file))?));
    }
    let is_core = head.starts_with(b"\x7fELF") && head.get(16..18) == Some(&[4, 0]);
    // Memory may start with anything, even text, and hold a stream's packets. But no stream or log
    // has a buffer in it.
    if !head.starts_with(&MAGIC)
        && let Some(dump) = Dump::open(&file, notices)?
    {
        return Ok(Box::new(dump));
    }
    if is_core {
        bail!("it is a memory dump with no perfmon buffer in it. Had the kernel called start?");
    }
    if fuchsia::is_buffer(&head) {
        return Ok(Box::new(fuchsia::Session::of_buffer(
            path,
            &file,
            &choices.for_fuchsia(),
            notices,
        )?));
    }
    if fuchsia::is_session(&head) {
        return Ok(Box::new(fuchsia::Session::open(path, &head, &choices.for_fuchsia(), notices)?));
    }
    if let Some((_, kind)) = OTHER_KINDS.iter().find(|(magic, _)| head.starts_with(magic)) {
        bail!("it is {kind}");
    }
    match Stream::open(file, choices.run, notices)? {
        Some(stream) => Ok(Box::new(stream)),
        None if fuchsia::is_spec(&head) => {
            bail!("it is a Fuchsia .cpspec and not a trace; give it with --spec")
        }
        None if head.starts_with(b"<?xml") => {
            bail!("it is an XML or SVG document with no trace in it")
        }
        None if !is_text(&head) => {
            bail!("it is not a kind of file that perfmon reads, and holds no trace")
        }
        None => bail!(
            "it is text with no trace in it: no line has `{}`. Did the kernel call write_trace?",
            perfmon_core::stream::LINE_PREFIX
        ),
    }
}

/// A log may have some line noise, but memory that a test has filled has little else.
fn is_text(head: &[u8]) -> bool {
    let noise: usize = head.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    !head.contains(&0) && noise < head.len() / 2
}
