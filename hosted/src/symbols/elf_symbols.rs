//! The symbols of an ELF file, from all of its tables.

use std::borrow::Cow;
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::elf::ElfFile;
use super::functions::Symbol;
use super::relocatable::address_of;
use super::sections::widened;
use super::table::{Candidate, Table};
use super::{labels, plt};
use crate::arch::{Code, Instruction};

/// What libraries put before a function's name, to make a second one for their own use.
const ALIAS_PREFIXES: [&[u8]; 7] = [b"_", b"GI_", b"libc_", b"IO_", b"new_", b"vdso_", b"kernel_"];
const UNTYPED: u8 = 4;
const LOCAL: u8 = 1;

struct Entry {
    start: u64,
    len: u64,
    limit: u64,
    /// Of several at one address, the lowest rank gives the name.
    rank: u8,
    name: Cow<'static, [u8]>,
    file: Option<&'static [u8]>,
}

pub struct ElfSymbols {
    /// By address and rank.
    entries: Vec<Entry>,
    table: Table<usize>,
}

impl ElfSymbols {
    /// `others` hold more symbols of `program`. `decode` gives the instructions at some addresses.
    pub fn new<'a>(
        program: &'a ElfFile,
        others: impl Iterator<Item = &'a ElfFile>,
        machine: &Code,
        decode: impl Fn(Range<u64>) -> Vec<Instruction>,
    ) -> Self {
        let mut entries = Vec::new();
        for holder in [program].into_iter().chain(others) {
            let (elf, mut file) = (&holder.elf, None);
            for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
                if symbol.kind() == SymbolKind::File {
                    file = symbol.name_bytes().ok().filter(|name| !name.is_empty());
                }
                entries.extend(entry(holder, machine, &symbol, file.filter(|_| symbol.is_local())));
            }
        }
        entries.sort_by_cached_key(|entry| (entry.start, entry.len == 0, entry.rank));
        let name_at = |address| {
            let found = entries.get(entries.partition_point(|entry| entry.start < address))?;
            (found.start == address).then_some(&*found.name)
        };
        let stubs = plt::stubs(&program.elf, name_at);
        entries.extend(stubs.into_iter().map(|(code, name)| Entry {
            start: code.start,
            len: code.end - code.start,
            limit: code.end,
            rank: 0,
            name: name.into(),
            file: None,
        }));
        entries.sort_by_key(|entry| (entry.start, entry.len == 0, entry.rank));

        let mut first_at_each: Vec<_> = (0..entries.len()).collect();
        first_at_each.dedup_by_key(|index| entries[*index].start);
        let label = |index: &usize| {
            let Entry { start, len, limit, rank, name, .. } = &entries[*index];
            let is_local_label = *len == 0 && *rank == UNTYPED + LOCAL;
            labels::Mark { start: *start, limit: *limit, is_sized: *len != 0, is_local_label, name }
        };
        let is_inner = labels::inner(&first_at_each.iter().map(label).collect::<Vec<_>>(), decode);
        let kept = first_at_each.into_iter().zip(is_inner).filter(|(_, is_inner)| !is_inner);
        let candidates = kept.map(|(index, _)| {
            let Entry { start, len, limit, rank, .. } = entries[index];
            Candidate { start, len, limit, rank, name: index }
        });
        Self { table: Table::new(candidates.collect()), entries }
    }

    /// The symbol that holds `address`, and the addresses around that which it names.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, Symbol<'_>)> {
        let (range, index) = self.table.find_with_range(address)?;
        let Entry { start, len, file, name, .. } = &self.entries[index];
        let here = self.entries[index + 1..].iter().take_while(|other| other.start == *start);
        let mut names = vec![&**name];
        let mut seen = std::collections::BTreeSet::new();
        for other in here.filter(|other| *len != 0 && other.len == *len && other.rank < UNTYPED) {
            let plain = without_decoration(&other.name);
            let is_new = plain != without_decoration(name) && seen.insert(plain);
            names.extend(is_new.then_some(&*other.name));
        }
        Some((range, Symbol { start: Some(*start), names, file: *file }))
    }
}

/// What two names of one function have in common, such as `malloc` and `__GI___libc_malloc`.
fn without_decoration(mut name: &[u8]) -> &[u8] {
    while let Some(rest) = ALIAS_PREFIXES.iter().find_map(|prefix| name.strip_prefix(*prefix)) {
        name = rest;
    }
    name = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];
    [&b".localalias"[..], b"64"].iter().find_map(|end| name.strip_suffix(*end)).unwrap_or(name)
}

fn entry(
    holder: &ElfFile,
    machine: &Code,
    symbol: &object::Symbol<'static, '_>,
    file: Option<&'static [u8]>,
) -> Option<Entry> {
    let (elf, function) = (&*holder.elf, symbol.kind() == SymbolKind::Text);
    if !function && !matches!(symbol.kind(), SymbolKind::Unknown | SymbolKind::Label) {
        return None;
    }
    let (section, name) =
        (elf.section_by_index(symbol.section_index()?).ok()?, symbol.name_bytes().ok()?);
    let is_in_code =
        || holder.code_sections().binary_search_by_key(&section.index().0, |it| it.0).is_ok();
    // `$x` and `$d` only mark code and data.
    if !function && (matches!(name, [] | [b'$', ..] | [b'.', b'L', ..]) || !is_in_code()) {
        return None;
    }
    let mode_bits = if function { machine.mode_bits } else { 0 };
    let widened = |address| widened(elf, machine.word_size(), address);
    Some(Entry {
        start: widened(address_of(elf, symbol)) & !mode_bits,
        len: symbol.size(),
        limit: widened(section.address()).saturating_add(section.size()),
        rank: UNTYPED * u8::from(!function)
            + 2 * u8::from(symbol.is_weak())
            + LOCAL * u8::from(symbol.is_local()),
        name: name.into(),
        file,
    })
}
