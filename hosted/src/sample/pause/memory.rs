//! Reads a stopped guest's RAM, and nothing else.
//!
//! The stub would read a device too, and that may take a byte from a UART or claim an interrupt. So
//! QEMU's monitor is first asked what a page is.

use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use crate::arch::Cpu;
use crate::formats::gdb::Connection;
use crate::text::values::number;

const PAGE_BYTES: u64 = 4096;
/// A request takes longer than its bytes do, and most stacks fit into one or two of these.
pub const BLOCK_BYTES: u64 = 512;
/// How long a page is taken to stay RAM.
const TRUST: Duration = Duration::from_secs(1);

/// The pages that have lately been RAM, by address space, level and address.
pub struct RamPages {
    known: HashSet<(u64, u64, u64)>,
    since: Instant,
}

impl RamPages {
    /// `None` if the stub cannot tell RAM from devices.
    pub fn new(stub: &mut Connection) -> Result<Option<Self>> {
        stub.queue_monitor("help gpa2hva");
        let can_tell = stub.monitor_reply()?.is_some_and(|help| help.contains("host virtual"));
        Ok(can_tell.then(|| Self { known: HashSet::new(), since: Instant::now() }))
    }
}

/// What one CPU sees during one pause.
pub struct Memory<'a> {
    stub: &'a mut Connection,
    pages: &'a mut RamPages,
    cpu: &'a Cpu,
    index: usize,
    thread: &'a str,
    blocks: HashMap<u64, Option<Vec<u8>>>,
    failure: Option<anyhow::Error>,
}

impl<'a> Memory<'a> {
    pub fn new(
        stub: &'a mut Connection,
        pages: &'a mut RamPages,
        cpu: &'a Cpu,
        index: usize,
        thread: &'a str,
    ) -> Self {
        if pages.since.elapsed() >= TRUST {
            *pages = RamPages { known: HashSet::new(), since: Instant::now() };
        }
        Self { stub, pages, cpu, index, thread, blocks: HashMap::new(), failure: None }
    }

    /// `len` bytes that lie within one block.
    pub fn bytes(&mut self, address: u64, len: u64) -> Option<&[u8]> {
        let (start, offset) = (address - address % BLOCK_BYTES, (address % BLOCK_BYTES) as usize);
        if !self.blocks.contains_key(&start) && self.failure.is_none() {
            match self.read_block(start) {
                Ok(block) => _ = self.blocks.insert(start, block),
                Err(error) => self.failure = Some(error),
            }
        }
        self.blocks.get(&start)?.as_ref()?.get(offset..offset + len as usize)
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.bytes(address, self.cpu.word_size).map(super::cpus::little_endian)
    }

    /// Fails if the stub did, as against the memory being unreadable.
    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    fn read_block(&mut self, start: u64) -> Result<Option<Vec<u8>>> {
        let page = (self.cpu.space, self.cpu.level, start - start % PAGE_BYTES);
        if !self.pages.known.contains(&page) && !self.is_ram(page.2)? {
            return Ok(None);
        }
        self.pages.known.insert(page);
        self.stub.queue(&format!("Hg{}", self.thread));
        self.stub.queue(&format!("m{start:x},{BLOCK_BYTES:x}"));
        self.stub.reply()?;
        self.stub.bytes_reply()
    }

    /// Both ends are asked about, because a small device may share a page with RAM.
    fn is_ram(&mut self, page: u64) -> Result<bool> {
        self.stub.queue_monitor(&format!("cpu {}", self.index));
        self.stub.queue_monitor(&format!("gva2gpa {page:#x}"));
        self.stub.monitor_reply()?;
        let translated = self.stub.monitor_reply()?.unwrap_or_default();
        let Some(Ok(physical)) = translated.strip_prefix("gpa:").map(number) else {
            return Ok(false);
        };
        let ends = [physical, physical | (PAGE_BYTES - 1)];
        ends.iter().for_each(|end| self.stub.queue_monitor(&format!("gpa2hva {end:#x}")));
        let answers = [self.stub.monitor_reply()?, self.stub.monitor_reply()?];
        Ok(answers.iter().all(|it| it.as_ref().is_some_and(|it| it.starts_with("Host virtual"))))
    }
}
