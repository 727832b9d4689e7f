//! One program or library: its segments, code, symbols and debug information.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind};
use perfmon_core::record::Arch;

use super::call_sites::CallSites;
use super::cfi::Cfi;
use super::elf::{CRC, ElfFile};
use super::elf_symbols::ElfSymbols;
use super::frames::{Evidence, FrameLayout, Frames};
use super::functions::Symbol;
use crate::arch::{self, Code, Effect, Instruction};
use crate::trace::description::Mapping;

/// Of a longer function, the code is not read.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

/// A loadable segment.
#[derive(Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub size: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}

impl Segment {
    fn offset_of_address(&self, address: u64) -> Option<u64> {
        let distance = address.checked_sub(self.address).filter(|it| *it < self.file_size)?;
        self.offset.checked_add(distance)
    }

    fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let distance = offset.checked_sub(self.offset).filter(|it| *it < self.file_size)?;
        self.address.checked_add(distance)
    }
}

/// A function at an address, by its debug information.
pub struct SourceFrame {
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: u32,
}

pub struct Binary {
    pub path: PathBuf,
    pub build_id: &'static [u8],
    pub segments: Vec<Segment>,
    pub machine: &'static Code,
    file: ElfFile,
    debug_file: Option<ElfFile>,
    debug_folders: Vec<PathBuf>,
    checksum: OnceCell<String>,
    symbols: OnceCell<ElfSymbols>,
    dwarf: OnceCell<Option<addr2line::Loader>>,
    call_sites: OnceCell<Option<RefCell<CallSites>>>,
    cfi: OnceCell<Option<Cfi>>,
    call_targets: OnceCell<HashSet<u64>>,
    /// The answers of [`call_ending_at`](Self::call_ending_at).
    calls: RefCell<HashMap<u64, Option<Option<u64>>>>,
    frames: Frames,
    /// The places where it has names that were wanted and could not be read.
    unread: RefCell<Vec<String>>,
}

impl Binary {
    /// Opens `path`, with its separate debug file if it is stripped and one can be found.
    pub fn open(path: &Path, debug_folders: &[PathBuf]) -> Result<Self> {
        Ok(Self::new(path, ElfFile::open(path)?, None, debug_folders))
    }

    /// The `file` that is known as `path`. With no `debug_file`, one is looked for.
    pub fn new(
        path: &Path,
        file: ElfFile,
        debug_file: Option<ElfFile>,
        debug_folders: &[PathBuf],
    ) -> Self {
        let segments = file.elf.segments().map(|segment| {
            let (offset, file_size) = segment.file_range();
            let executable = segment.permissions().executable();
            Segment {
                address: segment.address(),
                size: segment.size(),
                offset,
                file_size,
                executable,
            }
        });
        let find = || (!file.has_dwarf()).then(|| file.find_debug_file(path, debug_folders))?;
        Self {
            path: path.into(),
            build_id: file.build_id(),
            segments: segments.collect(),
            machine: arch::code_of(&file.elf),
            frames: Frames::new(arch::code_of(&file.elf), file.elf.entry()),
            debug_file: debug_file.or_else(find),
            file,
            debug_folders: debug_folders.into(),
            checksum: OnceCell::new(),
            symbols: OnceCell::new(),
            dwarf: OnceCell::new(),
            call_sites: OnceCell::new(),
            cfi: OnceCell::new(),
            call_targets: OnceCell::new(),
            calls: RefCell::default(),
            unread: RefCell::default(),
        }
    }

    /// If this is only a debug file, the program at `path` with it, provided that they belong together.
    pub fn with_program(&self, path: &Path) -> Option<Self> {
        let program = self.file.is_debug_only().then(|| ElfFile::open(path).ok())??;
        let debug_file = ElfFile::of_bytes(&self.file.path, self.file.bytes).ok()?;
        (program.has_debug_file(&debug_file))
            .then(|| Self::new(path, program, Some(debug_file), &self.debug_folders))
    }

    pub fn may_be_for(&self, arch: Arch) -> bool {
        let family = arch::of_elf(self.file.elf.architecture()).map(|it| it.family);
        arch == Arch::Unknown || arch::of(arch).is_some_and(|it| Some(it.family) == family)
    }

    pub fn is_64_bit(&self) -> bool {
        self.file.elf.is_64()
    }

    /// What tells this build from others in a trace: its build id or else a checksum of its code.
    pub fn identity(&self) -> &[u8] {
        let checksum = || format!("crc32:{:08x}", self.code_checksum());
        if self.build_id.is_empty() {
            self.checksum.get_or_init(checksum).as_bytes()
        } else {
            self.build_id
        }
    }

    /// It does not change when a file is stripped.
    fn code_checksum(&self) -> u32 {
        let mut digest = CRC.digest();
        for section in
            self.file.elf.sections().filter(|section| section.kind() == SectionKind::Text)
        {
            digest.update(&section.address().to_le_bytes());
            digest.update(section.data().unwrap_or_default());
        }
        digest.finalize()
    }

    /// The section of code that holds `address`.
    pub fn code_section_at(&self, address: u64) -> Option<Range<u64>> {
        let code = self.file.elf.sections().filter(|section| section.kind() == SectionKind::Text);
        code.map(|section| section.address()..section.address().saturating_add(section.size()))
            .find(|range| range.contains(&address))
    }

    pub fn lowest_address(&self) -> u64 {
        self.segments.iter().map(|segment| segment.address).min().unwrap_or(0)
    }

    pub fn holds(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    /// The link address of what ran at `address`. Segments need not lie at their offsets, and lld's
    /// do not.
    pub fn link_address(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        let distance = address - mapping.start;
        let Some(first) = mapping.file_offset else {
            return Some(self.lowest_address().wrapping_add(distance));
        };
        if self.file.is_debug_only() {
            return self
                .start_of_code(mapping.end - mapping.start, first)
                .map(|start| start.wrapping_add(distance));
        }
        let offset = first.wrapping_add(distance);
        self.segments.iter().find_map(|segment| segment.address_of_offset(offset))
    }

    /// A debug file has lost its offsets, so a mapping is told by its length: the code's, in pages.
    fn start_of_code(&self, len: u64, file_offset: u64) -> Option<u64> {
        let mut code = self.segments.iter().filter(|segment| segment.executable);
        let mut starts = code.by_ref().flat_map(|segment| {
            PAGE_SIZES.into_iter().filter_map(move |page| {
                let lead = segment.address % page;
                let is_first = file_offset == 0 && segment.address == self.lowest_address();
                (is_first || lead.checked_add(segment.size)?.checked_next_multiple_of(page)? == len)
                    .then_some(segment.address - lead)
            })
        });
        let first = starts.next()?;
        starts.all(|other| other == first).then_some(first)
    }

    pub fn offset_of_address(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.offset_of_address(address))
    }

    pub fn address_of_symbol(&self, name: &[u8]) -> Option<u64> {
        self.files()
            .find_map(|file| file.elf.symbol_by_name_bytes(name))
            .map(|symbol| symbol.address())
    }

    pub fn code(&self, range: Range<u64>) -> Option<&'static [u8]> {
        let rest = self.file.bytes.get(self.offset_of_address(range.start)? as usize..)?;
        rest.get(..range.end.checked_sub(range.start)? as usize)
    }

    /// The call whose last byte is at `address`, with its target if that is in the instruction.
    pub fn call_ending_at(&self, address: u64) -> Option<Option<u64>> {
        let end = address.checked_add(1)?;
        let decode = || self.machine.call_before(end, |start| self.code(start..end));
        *self.calls.borrow_mut().entry(address).or_insert_with(decode)
    }

    /// Whether the instruction that ends at `address` is known not to be a call.
    pub fn rules_out_call_at(&self, address: u64) -> bool {
        self.machine.abi.is_some()
            && self.offset_of_address(address).is_some()
            && self.call_ending_at(address).is_none()
    }

    /// Whether any instruction calls `address` directly.
    pub fn is_called(&self, address: u64) -> bool {
        let target = |instruction: Instruction| match instruction.effect {
            Effect::Call(target) => target,
            _ => None,
        };
        let all = || self.instructions().into_iter().filter_map(target).collect();
        self.call_targets.get_or_init(all).contains(&address)
    }

    /// The unwind tables, if the architecture is known.
    pub fn cfi(&self) -> Option<&Cfi> {
        let files = self.files().map(|file| &file.elf);
        self.cfi.get_or_init(|| Some(Cfi::new(self.machine.abi?, files))).as_ref()
    }

    /// What the stack frame is like at `address`, if that can be told.
    pub fn frame_layout_at(&self, address: u64) -> Option<FrameLayout> {
        self.frames.layout_at(address, &|address| self.evidence_at(address))
    }

    /// Whether the function at `address` may go on into another, as by a tail call.
    pub fn may_jump_out(&self, address: u64) -> bool {
        self.frames.may_jump_out(address, &|address| self.evidence_at(address))
    }

    fn evidence_at(&self, address: u64) -> Option<Evidence<'_>> {
        let (range, rows) = match self.cfi()?.function_at(address) {
            Some((range, rows)) => (range, Some(rows)),
            None => {
                // GCC's cold part of a function starts in the middle of its frame.
                let is_whole = |name| memchr::memmem::find(name, b".cold").is_none();
                (self.symbols().find(address).filter(|(_, it)| is_whole(it.names[0]))?.0, None)
            }
        };
        let code = self.code(range.clone()).filter(|it| it.len() as u64 <= MAX_FUNCTION_BYTES);
        Some(Evidence { range, rows, code })
    }

    /// The instructions of every section of code, by address.
    pub fn instructions(&self) -> Vec<Instruction> {
        let mut all = Vec::new();
        // Sections may overlap in a malformed file, so no more is decoded than the file holds.
        let mut budget = self.file.bytes.len();
        for section in
            self.file.elf.sections().filter(|section| section.kind() == SectionKind::Text)
        {
            let code = section.data().unwrap_or_default();
            let Some(rest) = budget.checked_sub(code.len()) else { break };
            budget = rest;
            (self.machine.decode)(section.address(), code, &mut all);
        }
        all.sort_by_key(|instruction| instruction.address);
        all
    }

    fn files(&self) -> impl Iterator<Item = &ElfFile> {
        [&self.file].into_iter().chain(&self.debug_file)
    }

    pub fn has_symbols(&self) -> bool {
        let has_table =
            |file: &ElfFile| file.elf.symbol_table().or(file.elf.dynamic_symbol_table()).is_some();
        self.files().any(|file| has_table(file) || file.has_dwarf())
            || self.file.elf.section_by_name(".gnu_debugdata").is_some()
    }

    /// How much it can name: more with a full table of symbols, and more again with DWARF.
    pub fn richness(&self) -> (bool, bool) {
        (
            self.files().any(|file| file.elf.symbol_table().is_some()),
            self.files().any(ElfFile::has_dwarf),
        )
    }

    fn symbols(&self) -> &ElfSymbols {
        self.symbols.get_or_init(|| {
            let failed = |error| self.cannot_read(format!("its .gnu_debugdata: {error}"));
            let mini = self.file.mini_debug_file().and_then(|file| file.map_err(failed).ok());
            let decode = |range: Range<u64>| {
                let code =
                    self.code(range.clone()).filter(|it| it.len() as u64 <= MAX_FUNCTION_BYTES);
                let mut decoded = Vec::new();
                (self.machine.decode)(range.start, code.unwrap_or_default(), &mut decoded);
                decoded
            };
            ElfSymbols::new(
                &self.file.elf,
                self.debug_file.iter().chain(&mini).map(|file| &file.elf),
                decode,
            )
        })
    }

    /// The addresses of the symbol that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.symbols().find(address).map(|(range, _)| range)
    }

    pub fn symbol_at(&self, address: u64) -> Option<Symbol<'_>> {
        let symbol = self.symbols().find(address).map(|(_, symbol)| symbol);
        if let (None, None, Some(name)) = (&symbol, &self.debug_file, self.file.debug_link()) {
            let name = name.display();
            self.cannot_read(format!(
                "its debug file {name}, which is not here; give --debug-dir, or --elf that file"
            ));
        }
        symbol
    }

    fn cannot_read(&self, what: String) {
        let mut unread = self.unread.borrow_mut();
        if !unread.contains(&what) {
            unread.push(what);
        }
    }

    /// The places where it has names that were wanted and could not be read.
    pub fn take_unread(&self) -> Vec<String> {
        self.unread.take()
    }

    fn dwarf_file(&self) -> Option<&ElfFile> {
        self.files().filter(|file| file.has_dwarf()).last()
    }

    fn load_dwarf(&self) -> Option<addr2line::Loader> {
        let file = self.dwarf_file()?;
        let missing = |name: PathBuf| {
            self.cannot_read(format!(
                "the shared debug file {}, which is not here; give --debug-dir",
                name.display()
            ))
        };
        let shared = file.find_shared_file(&self.debug_folders).map_err(missing).ok().flatten();
        let loaded = addr2line::Loader::new_with_sup(&file.path, shared.map(|shared| shared.path));
        loaded.map_err(|error| self.cannot_read(format!("its debug information: {error}"))).ok()
    }

    /// The stored name of the function that the source calls just before `return_address`.
    pub fn callee_before(&self, return_address: u64) -> Option<&'static [u8]> {
        let sites = self.call_sites.get_or_init(|| {
            let file = self.dwarf_file()?;
            let shared = file.find_shared_file(&self.debug_folders).ok().flatten();
            CallSites::new(&file.elf, shared.as_ref().map(|it| &it.elf)).ok().map(RefCell::new)
        });
        sites.as_ref()?.borrow_mut().callee(return_address)
    }

    /// The size of its debug information's entries.
    pub fn dwarf_bytes(&self) -> u64 {
        let entries = self.dwarf_file().and_then(|file| file.elf.section_by_name(".debug_info"));
        entries.and_then(|it| it.compressed_file_range().ok()).map_or(0, |it| it.uncompressed_size)
    }

    /// The parts of `code` that each have one source line, in order.
    pub fn rows_in(&self, code: Range<u64>) -> Vec<Range<u64>> {
        let dwarf = self.dwarf.get_or_init(|| self.load_dwarf()).as_ref();
        let rows = dwarf.and_then(|dwarf| dwarf.find_location_range(code.start, code.end).ok());
        let ends = rows.into_iter().flatten().flat_map(|(at, len, _)| [at, at.saturating_add(len)]);
        let mut ends: Vec<_> = ends.map(|end| end.clamp(code.start, code.end)).collect();
        ends.sort_unstable();
        ends.dedup();
        ends.windows(2).map(|ends| ends[0]..ends[1]).collect()
    }

    /// The functions at `address`, the innermost inlined one first.
    pub fn source_at(&self, address: u64) -> Vec<SourceFrame> {
        let dwarf = self.dwarf.get_or_init(|| self.load_dwarf());
        let Some(Ok(mut frames)) = dwarf.as_ref().map(|dwarf| dwarf.find_frames(address)) else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?).map(|frame| SourceFrame {
            name: frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|location| location.file).map(Into::into),
            line: frame.location.and_then(|location| location.line).unwrap_or(0),
        });
        frames.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Segment;

    #[test]
    fn a_segment_does_not_wrap_around() {
        let (address, offset) = (u64::MAX - 3, u64::MAX - 7);
        let segment = Segment { address, offset, size: 16, file_size: 16, executable: true };
        let offsets = [address + 1, 0].map(|it| segment.offset_of_address(it));
        assert_eq!(offsets, [Some(offset + 1), None]);
        let addresses = [offset + 1, offset + 4, 0].map(|it| segment.address_of_offset(it));
        assert_eq!(addresses, [Some(address + 1), None, None]);
    }
}
