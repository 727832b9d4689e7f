//! Where a file's parts are loaded, and which of them are code.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSegment};

use super::elf::ElfFile;
use super::relocatable::{is_loaded, is_relocatable};
use super::sections::widened;
use crate::arch::Code;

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
    pub fn offset_of_address(&self, address: u64) -> Option<u64> {
        let distance = address.checked_sub(self.address).filter(|it| *it < self.file_size)?;
        self.offset.checked_add(distance)
    }

    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let distance = offset.checked_sub(self.offset).filter(|it| *it < self.file_size)?;
        self.address.checked_add(distance)
    }
}

pub struct CodeSection {
    pub name: &'static [u8],
    pub range: Range<u64>,
    offset: u64,
    /// A debug file has none.
    pub bytes: &'static [u8],
}

/// The segments of `file`, and its sections of code by address.
pub fn of(
    file: &ElfFile,
    debug_file: Option<&ElfFile>,
    machine: &Code,
) -> (Vec<Segment>, Vec<CodeSection>) {
    let (elf, mut code) = (&*file.elf, Vec::new());
    let widened = |address| widened(elf, machine.word_size(), address);
    // Only its symbols may tell that a section is code.
    let mut starts: Vec<_> = ([file].into_iter().chain(debug_file))
        .flat_map(|file| file.code_sections().iter().flat_map(|it| file.elf.section_by_index(*it)))
        .map(|section| (section.address(), section.size()))
        .collect();
    starts.sort_unstable();
    // Sections may overlap in a malformed file, so no more is taken than the file holds.
    let mut room = file.bytes.len();
    let mut add = |name, address, size: u64, offset, bytes: &'static [u8]| {
        let range = widened(address)..widened(address).saturating_add(size);
        let Some(rest) = room.checked_sub(bytes.len()).filter(|_| size != 0) else { return };
        room = rest;
        code.push(CodeSection { name, range, offset, bytes });
    };
    for section in elf.sections().filter(is_loaded) {
        let (address, size) = (section.address(), section.size());
        if starts.binary_search(&(address, size)).is_ok() {
            let (name, bytes) = (section.name_bytes(), section.data());
            let offset = section.file_range().map_or(0, |(offset, _)| offset);
            add(name.unwrap_or_default(), address, size, offset, bytes.unwrap_or_default());
        }
    }
    if elf.sections().next().is_none() {
        for segment in elf.segments().filter(|segment| segment.permissions().executable()) {
            let (offset, size) = segment.file_range();
            add(&[], segment.address(), size, offset, segment.data().unwrap_or_default());
        }
    }
    code.sort_by_key(|section| section.range.start);

    if is_relocatable(elf) {
        let segment = |&CodeSection { ref range, offset, bytes, .. }| {
            let (size, file_size) = (range.end - range.start, bytes.len() as u64);
            Segment { address: range.start, size, offset, file_size, executable: true }
        };
        return (code.iter().map(segment).collect(), code);
    }
    let segments = elf.segments().map(|segment| {
        let (address, size, (offset, file_size)) =
            (widened(segment.address()), segment.size(), segment.file_range());
        let first = code.get(code.partition_point(|section| section.range.start < address));
        let has_code = first.is_some_and(|section| section.range.start - address < size);
        let executable = segment.permissions().executable() || has_code;
        Segment {
            address,
            size,
            offset,
            file_size: if file.is_debug_only { 0 } else { file_size },
            executable,
        }
    });
    (segments.collect(), code)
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
