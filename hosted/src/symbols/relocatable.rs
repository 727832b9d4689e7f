//! Object files, as from `ld -r`, and Linux's modules: their sections have no addresses yet.
//!
//! We give them some, as a linker would, so that all else treats such a file like any other.

use std::ops::Range;

use object::elf::{SHF_ALLOC, SHF_EXECINSTR};
use object::read::elf::FileHeader;
use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation, RelocationEncoding,
    RelocationFlags, RelocationKind, RelocationTarget, SectionFlags, SectionIndex,
};

use crate::arch::{self, Fixup};

type Elf = object::File<'static>;
type Section<'a> = object::Section<'static, 'a>;

pub fn is_relocatable(elf: &Elf) -> bool {
    elf.kind() == ObjectKind::Relocatable && elf.is_little_endian()
}

pub fn is_loaded(section: &Section<'_>) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(SHF_ALLOC))
}

pub fn is_executable(section: &Section<'_>) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(SHF_EXECINSTR))
}

/// Writes addresses into the section headers of `copy`, which has the bytes of `elf`. `.text` is at
/// 0, and the other code follows it as Linux loads a module.
pub fn place_sections(elf: &Elf, copy: &mut [u8]) -> Option<()> {
    // The first header, the size of each, and where in it the address is.
    let (headers, header_bytes, field) = match elf {
        Elf::Elf32(file) => (file.elf_header().e_shoff(file.endian()).into(), 40, 12..16),
        Elf::Elf64(file) => (file.elf_header().e_shoff(file.endian()), 64, 16..24),
        _ => return None,
    };
    let mut sections: Vec<_> = elf.sections().filter(is_loaded).collect();
    sections.sort_by_key(|section| {
        let name = section.name_bytes().unwrap_or_default();
        (!is_executable(section), name != b".text", name.starts_with(b".init"))
    });
    let mut end = 0_u64;
    for section in sections {
        let address = end.checked_next_multiple_of(section.align().max(1))?;
        let header = copy.get_mut(headers as usize + section.index().0 * header_bytes..)?;
        header.get_mut(field.clone())?.copy_from_slice(&address.to_le_bytes()[..field.len()]);
        end = address.checked_add(section.size())?;
    }
    Some(())
}

/// In an object file, a symbol's value counts from its section.
pub fn address_of(elf: &Elf, symbol: &object::Symbol<'static, '_>) -> u64 {
    let section = symbol.section_index().filter(|_| is_relocatable(elf));
    let base = section.and_then(|index| elf.section_by_index(index).ok());
    symbol.address().wrapping_add(base.map_or(0, |section| section.address()))
}

fn fixup_of(elf: &Elf, relocation: &Relocation) -> Option<Fixup> {
    match (relocation.kind(), relocation.size(), relocation.flags()) {
        (RelocationKind::Absolute, bits @ 1..=64, _) => Some(Fixup::Set(bits)),
        (RelocationKind::Relative, bits @ 1..=64, _) => Some(Fixup::Distance(bits)),
        (.., RelocationFlags::Elf { r_type }) => (arch::code_of(elf).fixup)(r_type),
        _ => None,
    }
}

fn target_of<'a>(elf: &'a Elf, relocation: &Relocation) -> Option<object::Symbol<'static, 'a>> {
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    elf.symbol_by_index(index).ok()
}

/// Applies the relocations of an object file's debug information or unwind table to its `bytes`.
/// Those that are left out are of thread-local variables, or hold their value already.
pub fn relocate(elf: &Elf, section: &Section<'_>, bytes: &mut [u8]) {
    for (offset, relocation) in section.relocations() {
        let symbol = target_of(elf, &relocation).map_or(0, |symbol| address_of(elf, &symbol));
        let value = symbol.wrapping_add_signed(relocation.addend());
        let place = section.address().wrapping_add(offset);
        let (bits, keeps_old, added) = match fixup_of(elf, &relocation) {
            Some(Fixup::Set(bits)) => (bits, false, value),
            Some(Fixup::Distance(bits)) => (bits, false, value.wrapping_sub(place)),
            Some(Fixup::Add(bits)) => (bits, true, value),
            Some(Fixup::Subtract(bits)) => (bits, true, value.wrapping_neg()),
            Some(Fixup::TwoInstructions) | None => continue,
        };
        let (mut word, len) = ([0; 8], usize::from(bits.div_ceil(8)));
        let Some(field) = bytes.get_mut(offset as usize..).and_then(|it| it.get_mut(..len)) else {
            continue;
        };
        word[..len].copy_from_slice(field);
        let (old, mask) = (u64::from_le_bytes(word), u64::MAX >> (64 - bits));
        let base = if keeps_old || relocation.has_implicit_addend() { old } else { 0 };
        field
            .copy_from_slice(&(old & !mask | base.wrapping_add(added) & mask).to_le_bytes()[..len]);
    }
}

/// The addresses in the sections of `code` whose bytes depend on where things are loaded, in no
/// order. A linked file tells them if it is position-independent, or was linked with `--emit-relocs`.
pub fn changed_bytes(elf: &Elf, code: impl Iterator<Item = SectionIndex>) -> Vec<Range<u64>> {
    let field = |address: u64, relocation: &Relocation| {
        let len = match (relocation.size(), fixup_of(elf, relocation)) {
            (_, Some(Fixup::TwoInstructions)) => 8,
            (bits @ (8 | 16 | 64), _) => u64::from(bits / 8),
            _ => 4,
        };
        // A linker may turn x86's load from the GOT into another instruction.
        let is_rewritten = relocation.kind() == RelocationKind::GotRelative
            && relocation.encoding() == RelocationEncoding::Unknown;
        address.saturating_sub(if is_rewritten { 3 } else { 0 })..address.saturating_add(len)
    };
    // Linux's per-CPU variables count from 0 wherever its code is moved to.
    let stays = |symbol: object::Symbol<'static, '_>| {
        let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
        section.is_some_and(|section| section.address() == 0 && !is_executable(&section))
    };
    let mut changed = Vec::new();
    for section in code.filter_map(|index| elf.section_by_index(index).ok()) {
        changed.extend(section.relocations().filter_map(|(offset, relocation)| {
            let address = match relocation.kind() {
                RelocationKind::None => None,
                _ if is_relocatable(elf) => Some(section.address().wrapping_add(offset)),
                RelocationKind::Absolute => Some(offset),
                _ => target_of(elf, &relocation).is_some_and(stays).then_some(offset),
            };
            Some(field(address?, &relocation))
        }));
    }
    let word = if elf.is_64() { 8 } else { 4 };
    let by_loader = elf.dynamic_relocations().into_iter().flatten();
    changed.extend(by_loader.map(|(address, _)| address..address.saturating_add(word)));
    changed
}
