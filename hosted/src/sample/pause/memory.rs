//! Reads a stopped guest's RAM, and nothing else.
//!
//! The stub would read a device too, and that may take a byte from a UART or claim an interrupt. So
//! QEMU's monitor is first asked what a page is. Behind a probe, only the kernel's file tells.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use super::cpus::{Core, little_endian};
use crate::arch::Cpu;
use crate::formats::gdb::{Connection, garbage};
use crate::symbols::Binary;
use crate::text::values::number;

const PAGE_BYTES: u64 = 4096;
/// A request takes longer than its bytes do, and most stacks fit into one or two of these.
const BLOCK_BYTES: u64 = 512;
/// Through a probe, each word takes its time.
const PROBES_BLOCK_BYTES: u64 = 64;
/// How long a page is taken to stay RAM.
const TRUST: Duration = Duration::from_secs(1);

/// Where memory may be read.
pub enum Ram {
    /// Where QEMU's monitor says. The pages that have lately been RAM are `known` by address space,
    /// level and address.
    ByMonitor {
        known: HashSet<(u64, u64, u64)>,
        since: Instant,
    },
    Within(Vec<Range<u64>>),
    /// The target is a process.
    Anywhere,
}

impl Ram {
    pub fn by_monitor() -> Self {
        Self::ByMonitor { known: HashSet::new(), since: Instant::now() }
    }

    pub fn of_file(file: &Binary, load_bias: u64) -> Self {
        let starts = file.segments.iter().map(|it| (it.address.wrapping_add(load_bias), it.size));
        Self::Within(starts.map(|(start, size)| start..start.saturating_add(size)).collect())
    }
}

/// What one CPU sees during one pause.
pub struct Memory<'a> {
    stub: &'a mut Connection,
    ram: &'a mut Ram,
    cpu: &'a Cpu,
    core: &'a Core,
    is_selected: bool,
    /// By their first address. One that cannot be read is empty.
    blocks: HashMap<u64, Vec<u8>>,
    failure: Option<anyhow::Error>,
}

impl<'a> Memory<'a> {
    pub fn new(stub: &'a mut Connection, ram: &'a mut Ram, cpu: &'a Cpu, core: &'a Core) -> Self {
        if matches!(ram, Ram::ByMonitor { since, .. } if since.elapsed() >= TRUST) {
            *ram = Ram::by_monitor();
        }
        Self { stub, ram, cpu, core, is_selected: false, blocks: HashMap::new(), failure: None }
    }

    /// Whether what cannot be read is sure not to be memory.
    pub fn sees_all(&self) -> bool {
        !matches!(self.ram, Ram::Within(_))
    }

    /// `len` bytes that do not cross a multiple of 64.
    pub fn bytes(&mut self, address: u64, len: u64) -> Option<&[u8]> {
        let around =
            |size: u64| (address - address % size, (address | (size - 1)).saturating_add(1));
        let block = match &self.ram {
            Ram::Within(ranges) => {
                let (ram, (start, end)) =
                    (ranges.iter().find(|it| it.contains(&address))?, around(PROBES_BLOCK_BYTES));
                start.max(ram.start)..end.min(ram.end)
            }
            _ => around(BLOCK_BYTES).0..around(BLOCK_BYTES).1,
        };
        if !self.blocks.contains_key(&block.start) && self.failure.is_none() {
            match self.read_block(&block) {
                Ok(bytes) => _ = self.blocks.insert(block.start, bytes),
                Err(error) => self.failure = Some(error),
            }
        }
        self.blocks.get(&block.start)?.get((address - block.start) as usize..)?.get(..len as usize)
    }

    /// The page at `start`, with zeros for what a probe must not read. `None` if that is all of it.
    pub fn page(&mut self, start: u64) -> Option<[u8; PAGE_BYTES as usize]> {
        let (mut page, mut has_any) = ([0; PAGE_BYTES as usize], false);
        let step = if self.sees_all() { 64 } else { 8 };
        for (piece, offset) in page.chunks_mut(step).zip((0..).step_by(step)) {
            if let Some(bytes) = self.bytes(start + offset, step as u64) {
                piece.copy_from_slice(bytes);
                has_any = true;
            }
        }
        has_any.then_some(page)
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.bytes(address, self.cpu.word_size).map(little_endian)
    }

    /// Fails if the stub did, as against the memory being unreadable.
    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    fn read_block(&mut self, block: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if !self.is_ram(block.start - block.start % PAGE_BYTES)? {
            return Ok(bytes);
        }
        // A stub may give fewer bytes than it is asked for.
        while let left @ 1.. = (block.end - block.start).saturating_sub(bytes.len() as u64) {
            let selection = self.core.selection.as_ref().filter(|_| !self.is_selected);
            selection.inspect(|request| self.stub.queue(request));
            self.stub.queue(&format!("m{:x},{left:x}", block.end - left));
            selection.map(|_| self.stub.reply()).transpose()?;
            self.is_selected = true;
            let Some(digits) = self.stub.granted_reply()? else { break };
            bytes.extend(hex::decode(&digits).map_err(|_| garbage(&digits))?);
        }
        Ok(bytes)
    }

    /// Both ends are asked about, because a small device may share a page with RAM.
    fn is_ram(&mut self, page: u64) -> Result<bool> {
        let Ram::ByMonitor { known, .. } = self.ram else { return Ok(true) };
        let key = (self.cpu.space, self.cpu.level, page);
        if known.contains(&key) {
            return Ok(true);
        }
        self.stub.queue_monitor(&format!("cpu {}", self.core.number));
        self.stub.queue_monitor(&format!("gva2gpa {page:#x}"));
        self.stub.monitor_reply()?;
        let translated = self.stub.monitor_reply()?.unwrap_or_default();
        let Some(Ok(physical)) = translated.strip_prefix("gpa:").map(number) else {
            return Ok(false);
        };
        let ends = [physical, physical | (PAGE_BYTES - 1)];
        ends.iter().for_each(|end| self.stub.queue_monitor(&format!("gpa2hva {end:#x}")));
        let answers = [self.stub.monitor_reply()?, self.stub.monitor_reply()?];
        let is_ram =
            answers.iter().all(|it| it.as_ref().is_some_and(|it| it.starts_with("Host virtual")));
        known.extend(is_ram.then_some(key));
        Ok(is_ram)
    }
}
