//! One ELF file: its segments, symbols and debug information.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;
use object::elf::SHF_EXECINSTR;
use object::{
    Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable,
    SectionFlags, SectionKind, SymbolIndex, SymbolKind,
};
use perfmon_core::record::Arch;

use super::cfi::{Abi, Cfi};
use super::frames::{Evidence, FrameLayout};
use super::instructions::{self, Instruction};
use super::prologues::Flow;
use super::table::{Candidate, Table};
use crate::os::files::{folder_of, map, path_of};
use crate::os::inputs::{open_candidate, protect};

/// Where a system keeps separate debug files.
pub const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// Of a longer function, the code is not read.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

static CRC: crc::Crc<u32, crc::Table<16>> =
    crc::Crc::<u32, crc::Table<16>>::new(&crc::CRC_32_ISO_HDLC);

/// A loadable segment.
#[derive(Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub size: u64,
    pub offset: u64,
    pub file_size: u64,
    pub executable: bool,
}

/// A function at an address, by its debug information.
pub struct SourceFrame {
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: u32,
}

pub struct Binary {
    pub path: PathBuf,
    /// Where it can be read. For a pipe, that is a copy.
    contents: PathBuf,
    pub build_id: &'static [u8],
    pub segments: Vec<Segment>,
    bytes: &'static [u8],
    elf: object::File<'static>,
    debug_file: Option<Box<Binary>>,
    symbols: OnceCell<Table<SymbolIndex>>,
    dwarf: OnceCell<Option<addr2line::Loader>>,
    cfi: OnceCell<Option<Cfi>>,
    /// By the function's first address.
    flows: RefCell<HashMap<u64, Flow>>,
    frame_layouts: RefCell<HashMap<u64, Option<FrameLayout>>>,
}

impl Binary {
    /// Opens `path`, with its separate debug file if it is stripped and one can be found.
    pub fn open(path: &Path, debug_folders: &[PathBuf]) -> Result<Self> {
        Self::open_copy(path, path, debug_folders)
    }

    /// As [`Self::open`], with the bytes of `path` at `contents`.
    pub fn open_copy(path: &Path, contents: &Path, debug_folders: &[PathBuf]) -> Result<Self> {
        let mut binary = Self { path: path.into(), ..Self::open_alone(contents)? };
        if binary.elf.section_by_name(".debug_info").is_none() {
            binary.debug_file = binary.find_debug_file(debug_folders).map(Box::new);
        }
        Ok(binary)
    }

    fn open_alone(path: &Path) -> Result<Self> {
        // Names borrow from the mapping, so it is kept until the command ends.
        let bytes: &[u8] = Box::leak(Box::new(map(&open_candidate(path)?)?));
        ensure!(bytes.starts_with(b"\x7fELF"), "it is not an ELF file");
        protect(path);
        let elf = object::File::parse(bytes).context("it is a malformed ELF file")?;
        let segments = elf.segments().map(|segment| {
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
        Ok(Self {
            path: path.into(),
            contents: path.into(),
            build_id: elf.build_id().ok().flatten().unwrap_or_default(),
            segments: segments.collect(),
            bytes,
            elf,
            debug_file: None,
            symbols: OnceCell::new(),
            dwarf: OnceCell::new(),
            cfi: OnceCell::new(),
            flows: RefCell::default(),
            frame_layouts: RefCell::default(),
        })
    }

    fn find_debug_file(&self, folders: &[PathBuf]) -> Option<Self> {
        let mut paths = Vec::new();
        if let [first, rest @ ..] = self.build_id {
            let name = format!(".build-id/{first:02x}/{}.debug", hex::encode(rest));
            paths.extend(folders.iter().map(|folder| folder.join(&name)));
        }
        let link = self.elf.gnu_debuglink().ok().flatten();
        if let Some(name) = link.and_then(|(name, _)| path_of(name).file_name()) {
            let beside = std::path::absolute(folder_of(&self.path)).ok()?;
            let below = beside.strip_prefix("/").unwrap_or(&beside);
            paths.extend([beside.join(name), beside.join(".debug").join(name)]);
            paths.extend(
                folders
                    .iter()
                    .flat_map(|folder| [folder.join(below).join(name), folder.join(name)]),
            );
        }
        paths
            .iter()
            .filter(|path| **path != self.path)
            .filter_map(|path| Self::open_alone(path).ok())
            .find(|found| match link {
                Some((_, expected)) if self.build_id.is_empty() => {
                    CRC.checksum(found.bytes) == expected
                }
                _ => found.build_id == self.build_id,
            })
    }

    pub fn may_be_for(&self, arch: Arch) -> bool {
        match self.elf.architecture() {
            _ if arch == Arch::Unknown => true,
            Architecture::X86_64 | Architecture::X86_64_X32 | Architecture::I386 => {
                matches!(arch, Arch::X86_64 | Arch::X86)
            }
            Architecture::Aarch64 | Architecture::Arm => matches!(arch, Arch::Aarch64 | Arch::Arm),
            _ => matches!(arch, Arch::Riscv64 | Arch::Riscv32),
        }
    }

    pub fn is_64_bit(&self) -> bool {
        self.elf.is_64()
    }

    /// It tells builds apart that have no build id, and does not change when a file is stripped.
    pub fn code_checksum(&self) -> u32 {
        let mut digest = CRC.digest();
        for section in self.elf.sections().filter(|section| section.kind() == SectionKind::Text) {
            digest.update(&section.address().to_le_bytes());
            digest.update(section.data().unwrap_or_default());
        }
        digest.finalize()
    }

    /// The section of code that holds `address`.
    pub fn code_section_at(&self, address: u64) -> Option<Range<u64>> {
        let code = self.elf.sections().filter(|section| section.kind() == SectionKind::Text);
        code.map(|section| section.address()..section.address().saturating_add(section.size()))
            .find(|range| range.contains(&address))
    }

    pub fn lowest_address(&self) -> u64 {
        self.segments.iter().map(|segment| segment.address).min().unwrap_or(0)
    }

    pub fn holds(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    /// The link address of the byte at `offset`. Segments need not lie at their offsets, and lld's
    /// do not.
    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let segment = self
            .segments
            .iter()
            .find(|segment| offset.wrapping_sub(segment.offset) < segment.file_size)?;
        Some(segment.address.wrapping_add(offset - segment.offset))
    }

    pub fn offset_of_address(&self, address: u64) -> Option<u64> {
        let segment = self
            .segments
            .iter()
            .find(|segment| address.wrapping_sub(segment.address) < segment.file_size)?;
        Some(segment.offset.wrapping_add(address - segment.address))
    }

    pub fn address_of_symbol(&self, name: &[u8]) -> Option<u64> {
        self.elf.symbol_by_name_bytes(name).map(|symbol| symbol.address())
    }

    pub fn code(&self, range: Range<u64>) -> Option<&'static [u8]> {
        let rest = self.bytes.get(self.offset_of_address(range.start)? as usize..)?;
        rest.get(..range.end.checked_sub(range.start)? as usize)
    }

    /// The call whose last byte is at `address`, with its target if that is in the instruction.
    pub fn call_ending_at(&self, address: u64) -> Option<Option<u64>> {
        let end = address.checked_add(1)?;
        instructions::call_before(self.elf.architecture(), end, |start| self.code(start..end))
    }

    /// Whether the instruction that ends at `address` is known not to be a call.
    pub fn rules_out_call_at(&self, address: u64) -> bool {
        Abi::of(self.elf.architecture()).is_some()
            && self.offset_of_address(address).is_some()
            && self.call_ending_at(address).is_none()
    }

    /// The unwind tables, if the architecture is known.
    pub fn cfi(&self) -> Option<&Cfi> {
        let files = [self].into_iter().chain(self.debug_file.as_deref()).map(|file| &file.elf);
        self.cfi.get_or_init(|| Some(Cfi::new(Abi::of(self.elf.architecture())?, files))).as_ref()
    }

    /// What the stack frame is like at `address`, if that can be told.
    pub fn frame_layout_at(&self, address: u64) -> Option<FrameLayout> {
        let mut known = self.frame_layouts.borrow_mut();
        known.entry(address).or_insert_with(|| self.find_frame_layout(address)).clone()
    }

    fn find_frame_layout(&self, address: u64) -> Option<FrameLayout> {
        let architecture = self.elf.architecture();
        let word_size = Abi::of(architecture)?.word_size;
        let (function, rows) = match self.cfi()?.function_at(address) {
            Some((function, rows)) => (function, Some(rows)),
            None => {
                // GCC's cold part of a function starts in the middle of its frame.
                let is_whole = |name| memchr::memmem::find(name, b".cold").is_none();
                (self.symbol_with_range(address).filter(|(_, name)| is_whole(name))?.0, None)
            }
        };
        let code =
            self.code(function.clone()).filter(|it| it.len() as u64 <= MAX_FUNCTION_BYTES)?;
        let mut flows = self.flows.borrow_mut();
        let flow = flows.entry(function.start).or_insert_with(|| {
            let mut decoded = Vec::new();
            instructions::decode(architecture, function.start, code, &mut decoded);
            Flow::new(&function, &decoded, word_size)
        });
        let entry_point = self.elf.entry();
        FrameLayout::new(Evidence { architecture, function, rows, flow, entry_point }, address)
    }

    /// The instructions of every section of code, by address.
    pub fn instructions(&self) -> Vec<Instruction> {
        let mut all = Vec::new();
        // Sections may overlap in a malformed file, so no more is decoded than the file holds.
        let mut budget = self.bytes.len();
        for section in self.elf.sections().filter(|section| section.kind() == SectionKind::Text) {
            let code = section.data().unwrap_or_default();
            let Some(rest) = budget.checked_sub(code.len()) else { break };
            budget = rest;
            instructions::decode(self.elf.architecture(), section.address(), code, &mut all);
        }
        all.sort_by_key(|instruction| instruction.address);
        all
    }

    fn symbol_table(&self) -> Option<(&object::File<'static>, object::SymbolTable<'static, '_>)> {
        let debug_files = self.debug_file.iter().map(|file| &file.elf);
        let full = std::iter::once(&self.elf)
            .chain(debug_files)
            .find_map(|elf| Some((elf, elf.symbol_table()?)));
        full.or_else(|| Some((&self.elf, self.elf.dynamic_symbol_table()?)))
    }

    pub fn has_symbols(&self) -> bool {
        self.symbol_table().is_some()
    }

    /// The name of the symbol that holds `address`, as it is stored.
    pub fn symbol_at(&self, address: u64) -> Option<&'static [u8]> {
        self.symbol_with_range(address).map(|(_, name)| name)
    }

    fn symbol_with_range(&self, address: u64) -> Option<(Range<u64>, &'static [u8])> {
        let (elf, table) = self.symbol_table()?;
        let symbols = self.symbols.get_or_init(|| {
            Table::new(table.symbols().filter_map(|symbol| candidate(elf, &symbol)).collect())
        });
        let (range, index) = symbols.find_with_range(address)?;
        Some((range, table.symbol_by_index(index).ok()?.name_bytes().ok()?))
    }

    /// The functions at `address`, the innermost inlined one first.
    pub fn source_at(&self, address: u64) -> Vec<SourceFrame> {
        let path = &self.debug_file.as_deref().unwrap_or(self).contents;
        let dwarf = self.dwarf.get_or_init(|| addr2line::Loader::new(path).ok());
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

fn candidate(
    elf: &object::File<'static>,
    symbol: &object::Symbol<'static, '_>,
) -> Option<Candidate<SymbolIndex>> {
    let function = symbol.kind() == SymbolKind::Text;
    if !function && !matches!(symbol.kind(), SymbolKind::Unknown | SymbolKind::Label) {
        return None;
    }
    let section = elf.section_by_index(symbol.section_index()?).ok()?;
    let SectionFlags::Elf { sh_flags, .. } = section.flags() else { return None };
    // `$x` and `$d` only mark code and data.
    if !function
        && (!sh_flags.contains(SHF_EXECINSTR)
            || matches!(symbol.name_bytes(), Ok([] | [b'$', ..] | [b'.', b'L', ..])))
    {
        return None;
    }
    let thumb_bit = u64::from(function && elf.architecture() == Architecture::Arm);
    Some(Candidate {
        start: symbol.address() & !thumb_bit,
        len: symbol.size(),
        limit: section.address().saturating_add(section.size()),
        rank: 4 * u8::from(!function)
            + 2 * u8::from(symbol.is_weak())
            + u8::from(symbol.is_local()),
        name: symbol.index(),
    })
}
