//! Finds a kernel's buffers in a dump of its memory, raw or as an ELF core.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Result, bail};
use memmap2::Mmap;
use perfmon_core::DecodeErrorKind;
use perfmon_core::buffer::{Buffer, CATALOG_MAGIC, DESCRIPTOR_MAGIC};

use crate::os::files::map;
use crate::trace::{Damage, Pass, Sink, Source};

pub struct Dump {
    bytes: Mmap,
    /// Where each CPU's buffer starts, and the catalog.
    offsets: BTreeMap<Option<u32>, usize>,
}

impl Dump {
    /// `None` if there is no buffer in `file`.
    pub fn open(file: &File, notices: &mut Vec<String>) -> Result<Option<Self>> {
        let bytes = map(file)?;
        let shared = DESCRIPTOR_MAGIC
            .iter()
            .zip(CATALOG_MAGIC)
            .take_while(|(one, other)| **one == *other)
            .count();
        let (mut found, mut newer, mut next) = (BTreeMap::<_, (u64, usize, bool)>::new(), None, 0);
        for offset in memchr::memmem::find_iter(&bytes, &DESCRIPTOR_MAGIC[..shared]) {
            // The magic numbers are also constants of the kernel's, with anything after them.
            let buffer = match Buffer::from_memory(&bytes[offset..]).map_err(|error| error.kind()) {
                Ok(buffer)
                    if offset >= next && buffer.cpu().is_none_or(|cpu| cpu < u16::MAX.into()) =>
                {
                    buffer
                }
                Err(DecodeErrorKind::NewerVersion(version))
                    if bytes[offset..].starts_with(&DESCRIPTOR_MAGIC) && offset % 128 == 0 =>
                {
                    newer = Some(version);
                    continue;
                }
                _ => continue,
            };
            let Some(Ok(first)) = buffer.records().next() else { continue };
            next = offset + buffer.record_bytes().iter().map(|run| run.len()).sum::<usize>();
            // Memory that an earlier boot left may hold older buffers.
            let this = (first.time, offset, buffer.is_stopped());
            found.entry(buffer.cpu()).and_modify(|known| *known = this.max(*known)).or_insert(this);
        }
        if found.keys().all(Option::is_none) {
            let Some(version) = newer else { return Ok(None) };
            bail!(
                "it holds buffers of format version {version}, which is newer than this perfmon \
                 reads; upgrade perfmon"
            );
        }
        if found.iter().any(|(cpu, (.., stopped))| cpu.is_some() && !stopped) {
            notices.push(
                "the kernel was still collecting, so its counts are what its samples add up to"
                    .into(),
            );
        }
        Ok(Some(Self {
            offsets: found.into_iter().map(|(cpu, (_, offset, _))| (cpu, offset)).collect(),
            bytes,
        }))
    }
}

impl Source for Dump {
    fn read(&mut self, _: Pass, sink: Sink<'_>) -> Result<Damage> {
        let mut damage = Damage::default();
        for offset in self.offsets.values() {
            for record in Buffer::from_memory(&self.bytes[*offset..])?.records() {
                match record {
                    Ok(record) => sink(&record)?,
                    Err(error) => damage.add(format_args!("the buffer at {offset:#x} is {error}")),
                }
            }
        }
        Ok(damage)
    }
}
