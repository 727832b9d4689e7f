//! Puts the names of the kernel functions that were sampled into the trace, and no others.
//!
//! The kernel takes long to print its symbols, so they are read only as far as they are needed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::Result;
use hashbrown::HashSet;
use perfmon_core::record::{Image, Privilege, Record, Sample, Symbol};

use crate::formats::kallsyms;
use crate::formats::perf::LINUX_KERNEL;
use crate::trace::Sink;

const MAX_FUNCTION: u64 = 1 << 20;

#[derive(Default)]
pub struct KernelSymbols {
    seen: HashSet<u64>,
    pending: Vec<u64>,
    /// `None` before the first read, and `Some(None)` after the last.
    reader: Option<Option<BufReader<File>>>,
    /// The kernel's own symbols come in order, and modules' after them in none.
    highest: u64,
    /// Each name is emptied once it is written. Data symbols have none.
    symbols: BTreeMap<u64, Vec<u8>>,
}

impl KernelSymbols {
    #[inline]
    pub fn note(&mut self, sample: &Sample<'_>) {
        let callers = sample.stack.frames[..sample.stack.kernel_frames]
            .iter()
            .map(|frame| frame.get().wrapping_sub(1));
        // Kernel addresses are those with the top bit set, on every 64-bit Linux.
        let ends = sample
            .branches
            .iter()
            .flat_map(|branch| [branch.from(), branch.to()])
            .filter(|address| address >> 63 != 0);
        for address in sample
            .pc
            .filter(|_| sample.privilege == Privilege::Kernel)
            .into_iter()
            .chain(callers)
            .chain(ends)
        {
            if self.seen.insert(address) {
                self.pending.push(address);
            }
        }
    }

    /// Whether kernel code was sampled, and the kernel shows no addresses.
    pub fn are_hidden(&self) -> bool {
        matches!(self.reader, Some(None)) && self.symbols.is_empty()
    }

    fn read_past(&mut self, address: u64, sink: Sink<'_>) -> Result<()> {
        let slot = self
            .reader
            .get_or_insert_with(|| File::open("/proc/kallsyms").ok().map(BufReader::new));
        let (mut line, mut in_modules) = (Vec::new(), false);
        while let Some(reader) = slot.as_mut().filter(|_| self.highest <= address || in_modules) {
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                *slot = None;
            }
            in_modules |= line.ends_with(b"]\n");
            let Some((start, code, name)) = kallsyms::parse(&line).next() else { continue };
            self.highest = start;
            if name == b"_stext" {
                let name = [LINUX_KERNEL, name].concat();
                sink(&Record::new(
                    None,
                    0,
                    Image::new(None, start, u64::MAX - start, Some(start), &name, &[]),
                ))?;
            }
            let known = self.symbols.entry(start).or_default();
            if code && (known.is_empty() || kallsyms::rank(name) < kallsyms::rank(known)) {
                *known = name.into();
            }
        }
        Ok(())
    }

    pub fn write_pending(&mut self, sink: Sink<'_>) -> Result<()> {
        // On AArch64 modules lie below the kernel, so what is not within it needs the whole list.
        let (Some(&lowest), Some(&highest)) =
            (self.pending.iter().min(), self.pending.iter().max())
        else {
            return Ok(());
        };
        self.read_past(highest, sink)?;
        if self.symbols.range(lowest.saturating_sub(MAX_FUNCTION)..=lowest).next().is_none() {
            self.read_past(u64::MAX, sink)?;
        }
        for address in std::mem::take(&mut self.pending) {
            let end = self
                .symbols
                .range(address.saturating_add(1)..)
                .next()
                .map_or(u64::MAX, |(next, _)| *next);
            if let Some((start, name)) =
                self.symbols.range_mut(..=address).next_back().filter(|(_, name)| !name.is_empty())
            {
                sink(&Record::new(
                    None,
                    0,
                    Symbol::new(*start, (end - start).min(MAX_FUNCTION), &std::mem::take(name)),
                ))?;
            }
        }
        Ok(())
    }
}
