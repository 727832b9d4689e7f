//! The names that a trace keeps of a file, for when that is gone or has been rebuilt.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashMap;
use indexmap::IndexSet;
use perfmon_core::record::{KeptLines, KeptSegment, KeptSites, KeptSymbol};

use super::layouts::Mapping;

/// Addresses are those that the file is linked at.
#[derive(Default)]
pub struct KeptFile {
    segments: Vec<Segment>,
    /// By the first address that each names.
    symbols: BTreeMap<u64, Symbol>,
    /// By the first address.
    rows: BTreeMap<u64, Row>,
    sites: HashMap<u64, Site>,
    /// Each is a function's stored name and a source file's path.
    sources: IndexSet<[Vec<u8>; 2]>,
}

struct Segment {
    address: u64,
    len: u64,
    file_offset: Option<u64>,
}

pub struct Symbol {
    pub end: u64,
    pub entry: u64,
    pub names: Vec<Vec<u8>>,
    pub source_file: Vec<u8>,
}

#[derive(Default)]
struct Row {
    len: u64,
    /// Each frame's depth, index in [`KeptFile::sources`] and line.
    frames: Vec<(u32, usize, u32)>,
}

/// One instruction of a [`KeptSites`]. docs/formats.md says what the numbers mean.
#[derive(Clone, Copy, Default)]
pub struct Site {
    pub address: u64,
    pub call: u64,
    pub target: u64,
    pub jumps_out: u64,
    /// The bytes of its function on either side. Both are 0 if its frame is not known.
    pub before: u64,
    pub after: u64,
    pub entry: u64,
    pub walk: u64,
    pub return_address: u64,
}

impl Site {
    fn numbers(&mut self) -> [&mut u64; 9] {
        let Self { address, call, target, jumps_out, before, after, entry, walk, return_address } =
            self;
        [address, call, target, jumps_out, before, after, entry, walk, return_address]
    }

    pub fn pack(mut self, bytes: &mut Vec<u8>) {
        self.numbers().into_iter().for_each(|number| pack(*number, bytes));
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        let mut site = Self::default();
        for number in site.numbers() {
            *number = leb128::read::unsigned(bytes).ok()?;
        }
        Some(site)
    }
}

fn pack(number: u64, bytes: &mut Vec<u8>) {
    leb128::write::unsigned(bytes, number).expect("a vector takes any bytes");
}

/// Appends to the rows of a [`KeptLines`] whose last one has ended at `end`.
pub fn pack_row(end: u64, code: &Range<u64>, line: u32, rows: &mut Vec<u8>) {
    for number in [code.start - end, code.end - code.start, line.into()] {
        pack(number, rows);
    }
}

fn unpack_row(end: u64, rows: &mut &[u8]) -> Option<(Range<u64>, u32)> {
    let mut number = || leb128::read::unsigned(rows).ok();
    let start = end.checked_add(number()?)?;
    Some((start..start.checked_add(number()?)?, number()?.try_into().ok()?))
}

impl KeptFile {
    pub(super) fn add_segment(&mut self, note: &KeptSegment<'_>) {
        let KeptSegment { start: address, len, file_offset, .. } = *note;
        self.segments.push(Segment { address, len, file_offset });
    }

    pub(super) fn add_symbol(&mut self, note: &KeptSymbol<'_>) {
        let new = || Symbol {
            end: note.start.saturating_add(note.len),
            entry: note.link_address,
            names: Vec::new(),
            source_file: note.source_file.into(),
        };
        self.symbols.entry(note.start).or_insert_with(new).names.push(note.name.into());
    }

    pub(super) fn add_lines(&mut self, note: &KeptLines<'_>) {
        let (source, _) = self.sources.insert_full([note.name.into(), note.source_file.into()]);
        let (mut end, mut rows) = (0, note.bytes);
        while let Some((code, line)) = unpack_row(end, &mut rows) {
            let row = self.rows.entry(code.start).or_default();
            row.len = code.end - code.start;
            row.frames.push((note.depth, source, line));
            end = code.end;
        }
    }

    pub(super) fn add_sites(&mut self, note: &KeptSites<'_>) {
        let mut bytes = note.bytes;
        let sites = std::iter::from_fn(|| Site::unpack(&mut bytes));
        self.sites.extend(sites.map(|site| (site.address, site)));
    }

    pub fn site_at(&self, address: u64) -> Option<&Site> {
        self.sites.get(&address)
    }

    pub fn holds(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| address.wrapping_sub(segment.address) < segment.len)
    }

    /// The link address of what ran at `address`.
    pub fn link_address(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        let (distance, mut segments) = (address - mapping.start, self.segments.iter());
        let Some(first) = mapping.file_offset else {
            return Some(segments.map(|segment| segment.address).min()?.wrapping_add(distance));
        };
        segments.find_map(|segment| {
            let within = first.wrapping_add(distance).checked_sub(segment.file_offset?)?;
            (within < segment.len).then(|| segment.address.wrapping_add(within))
        })
    }

    pub fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        let (_, symbol) = self.symbols.range(..=address).next_back()?;
        (address < symbol.end).then_some(symbol)
    }

    /// The function, source file and line of each frame, the innermost inlined one first. There are
    /// none if damage has taken one from between the others.
    pub fn source_at(&self, address: u64) -> Vec<(&[Vec<u8>; 2], u32)> {
        let found = self.rows.range(..=address).next_back();
        let found = found.filter(|(start, row)| address - **start < row.len);
        let mut frames = found.map(|(_, row)| row.frames.clone()).unwrap_or_default();
        frames.sort_unstable();
        frames.dedup();
        if !frames.iter().zip(0..).all(|((depth, ..), expected)| *depth == expected) {
            return Vec::new();
        }
        frames.iter().rev().map(|(_, source, line)| (&self.sources[*source], *line)).collect()
    }
}
