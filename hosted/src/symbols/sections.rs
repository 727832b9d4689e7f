//! Which sections of a file hold code, and for which machine. Kernels' headers are often wrong on both.

use std::borrow::Cow;

use hashbrown::HashMap;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SectionIndex, SymbolKind};
use perfmon_core::record::Arch;

use super::relocatable::{is_executable, is_loaded, is_relocatable, relocate};
use crate::arch::{self, Code};

type Elf = object::File<'static>;
type Section<'a> = object::Section<'static, 'a>;

/// How the names of the sections begin that toolchains use for data.
const DATA: [&str; 14] = [
    ".bss",
    ".sbss",
    ".tbss",
    ".data",
    ".sdata",
    ".tdata",
    ".rodata",
    ".srodata",
    ".got",
    ".eh_frame",
    ".note",
    ".init_array",
    ".BTF",
    "__",
];

/// A section's bytes, which are kept until the command ends, like the file's mapping.
pub fn section_bytes(elf: &Elf, name: &str) -> Option<&'static [u8]> {
    let section = elf.section_by_name(name)?;
    let mut bytes = section.uncompressed_data().ok()?;
    // A linked file may still have its relocations, and Linux's has millions. They are applied.
    if is_relocatable(elf) && section.relocations().next().is_some() {
        relocate(elf, &section, bytes.to_mut());
    }
    Some(match bytes {
        Cow::Borrowed(bytes) => bytes,
        Cow::Owned(bytes) => bytes.leak(),
    })
}

/// Whether its header leaves open that it is code. Stripping a file does not change that.
pub fn may_hold_code(section: &Section<'_>) -> bool {
    let is_data = |name: &str| DATA.iter().any(|start| name.starts_with(start));
    is_executable(section) || is_loaded(section) && !section.name().is_ok_and(is_data)
}

/// What the symbols in a section say it is. The greatest decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holds {
    Labels,
    Variables,
    Functions,
}

/// The sections of `elf` that hold code. An assembler gives one with a name of its own no execute
/// flag, so it also counts if it has the entry point, a function, or labels and no variable.
pub fn of_code(elf: &Elf, is_debug_only: bool) -> Vec<SectionIndex> {
    let mut holds = HashMap::new();
    for symbol in elf.symbols() {
        let kind = match symbol.kind() {
            SymbolKind::Text => Holds::Functions,
            SymbolKind::Data | SymbolKind::Tls => Holds::Variables,
            SymbolKind::Unknown | SymbolKind::Label => Holds::Labels,
            _ => continue,
        };
        let known = holds.entry(symbol.section_index()).or_insert(kind);
        *known = kind.max(*known);
    }
    let is_code = |section: &Section<'_>| {
        let has_entry =
            elf.entry() != 0 && elf.entry().wrapping_sub(section.address()) < section.size();
        let has_bytes = section.file_range().is_some() || is_debug_only;
        match holds.get(&Some(section.index())) {
            _ if is_executable(section) => true,
            _ if !is_loaded(section) || !has_bytes => false,
            Some(Holds::Functions) => true,
            Some(Holds::Labels) if may_hold_code(section) => true,
            _ => has_entry,
        }
    };
    elf.sections().filter(is_code).map(|section| section.index()).collect()
}

/// Whether it is a separate debug file, which has the program's sections without their bytes.
pub fn is_debug_only(elf: &Elf) -> bool {
    let mut code = elf.sections().filter(|it| is_executable(it) && it.size() != 0).peekable();
    code.peek().is_some() && code.all(|section| section.file_range().is_none())
}

/// How to read the code of `elf`. QEMU boots only ELF32 by multiboot, so an x86-64 kernel is often
/// converted to that, and then claims to be for 32-bit x86.
pub fn machine_of(elf: &Elf) -> &'static Code {
    let is_converted = elf.architecture() == Architecture::I386
        && !is_relocatable(elf)
        && dwarf_address_size(elf).map_or_else(|| has_64_bit_operands(elf), |size| size == 8);
    let converted = arch::of(Arch::X86_64).filter(|_| is_converted);
    converted.map_or_else(|| arch::code_of(elf), |architecture| &architecture.code)
}

/// The widest, because the code that starts a kernel may be built for 32 bits.
fn dwarf_address_size(elf: &Elf) -> Option<u8> {
    let entries = gimli::DebugInfo::new(section_bytes(elf, ".debug_info")?, gimli::LittleEndian);
    let mut units = entries.units();
    std::iter::from_fn(|| units.next().ok()?).map(|unit| unit.address_size()).max()
}

/// In 64-bit code, about half of the commonest opcodes come after a prefix for 64-bit operands. In
/// 32-bit code, such a byte precedes a few in a hundred by chance.
fn has_64_bit_operands(elf: &Elf) -> bool {
    let code = elf.sections().filter(is_executable).filter_map(|section| section.data().ok());
    let pairs = code.flat_map(|bytes| bytes.windows(2));
    let opcodes = pairs.filter(|pair| matches!(pair[1], 0x83 | 0x89 | 0x8b | 0x8d));
    let (mut all, mut prefixed) = (0_usize, 0);
    for pair in opcodes {
        all += 1;
        prefixed += usize::from(matches!(pair[0], 0x48 | 0x49 | 0x4c | 0x4d));
    }
    prefixed >= 3 && prefixed * 5 >= all
}

/// An address from the headers or symbols of `elf`, whose code has words of `word_size`. A kernel in
/// the top 2 GiB loses the upper half of its addresses when it is converted to ELF32.
pub fn widened(elf: &Elf, word_size: u8, address: u64) -> u64 {
    let is_converted = word_size == 8 && elf.architecture() == Architecture::I386;
    if is_converted { address as i32 as u64 } else { address }
}
