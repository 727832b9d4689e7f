//! Names the stubs of the procedure linkage table (PLT) after the functions that they lead to.

use std::collections::BTreeMap;
use std::ops::Range;

use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf,
};

use crate::arch::{self, Plt};

type Elf = object::File<'static>;
type Stub = (Range<u64>, Vec<u8>);

/// An entry of the global offset table.
struct Slot {
    name: Vec<u8>,
    /// It has a stub in `.plt`, in the order of the slots.
    is_jump_slot: bool,
}

/// `name_at` gives the function at an address, for the stubs of indirect functions.
pub fn stubs<'a>(elf: &Elf, name_at: impl Fn(u64) -> Option<&'a [u8]>) -> Vec<Stub> {
    if [".plt", ".plt.got"].iter().all(|name| elf.section_by_name(name).is_none()) {
        return Vec::new();
    }
    let (header_bytes, kinds) = match arch::code_of(elf).plt {
        Some(Plt::InOrder { header_bytes, relocations }) => (header_bytes, relocations),
        Some(Plt::ByJumps(jumps)) => return by_jumps(elf, &slots(elf, &[], name_at), jumps),
        None => return Vec::new(),
    };
    let names = slots(elf, &kinds, name_at).into_values().filter(|slot| slot.is_jump_slot);
    let names: Vec<_> = names.map(|slot| slot.name).collect();
    in_order(elf, header_bytes, names).unwrap_or_default()
}

fn slots<'a>(
    elf: &Elf,
    jump_kinds: &[elf::RelocationType],
    name_at: impl Fn(u64) -> Option<&'a [u8]>,
) -> BTreeMap<u64, Slot> {
    let tables: Vec<_> =
        [".got.plt", ".got"].iter().filter_map(|name| elf.section_by_name(name)).collect();
    let is_in_table =
        |address: u64| tables.iter().any(|it| address.wrapping_sub(it.address()) < it.size());
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let slots = relocations.filter(|(address, _)| is_in_table(*address)).map(|(address, relocation)| {
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => (elf.dynamic_symbol_table())
                .and_then(|table| table.symbol_by_index(index).ok()?.name_bytes().ok()),
            _ => name_at(relocation.addend() as u64),
        };
        let is_jump_slot =
            matches!(relocation.flags(), RelocationFlags::Elf { r_type } if jump_kinds.contains(&r_type));
        (address, Slot { name: name.unwrap_or_default().into(), is_jump_slot })
    });
    slots.collect()
}

/// A mangled name has to be demangled before anything is added to it.
fn stub(code: Range<u64>, target: &[u8]) -> Option<Stub> {
    (!target.is_empty() && code.start < code.end)
        .then(|| (code, (super::functions::demangled(target) + "@plt").into()))
}

/// Stubs of one size follow a header. If the sizes do not work out, none is named.
fn in_order(elf: &Elf, header_bytes: u64, names: Vec<Vec<u8>>) -> Option<Vec<Stub>> {
    let table = elf.section_by_name(".plt")?;
    let (bytes, count) = (table.size().checked_sub(header_bytes)?, names.len() as u64);
    // AArch64's has a trampoline of 32 bytes for thread-local storage at its end.
    let each =
        [16, 24].into_iter().find(|each| [0, 32].contains(&bytes.wrapping_sub(each * count)))?;
    let starts = (0..).map(|index| table.address().wrapping_add(header_bytes + index * each));
    Some(
        starts
            .zip(names)
            .filter_map(|(start, name)| stub(start..start.wrapping_add(each), &name))
            .collect(),
    )
}

/// Each stub jumps through its slot.
fn by_jumps(
    elf: &Elf,
    slots: &BTreeMap<u64, Slot>,
    jumps: impl Fn(u64, &[u8]) -> Vec<(u64, u64)>,
) -> Vec<Stub> {
    let mut stubs = Vec::new();
    for table in
        [".plt", ".plt.sec", ".plt.got"].iter().filter_map(|name| elf.section_by_name(name))
    {
        let (code, each) = (table.data().unwrap_or_default(), table.align().clamp(8, 16));
        for (jump, slot) in jumps(table.address(), code) {
            if let Some(slot) = slots.get(&slot) {
                let start = jump - jump % each;
                stubs.extend(stub(start..start.wrapping_add(each), &slot.name));
            }
        }
    }
    stubs
}
