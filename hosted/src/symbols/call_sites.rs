//! Which function the source calls at each place, as DWARF's call sites say.

use std::ops::Range;

use gimli::{AttributeValue, Dwarf, EndianSlice, LittleEndian, Unit, UnitHeader, UnitOffset};
use hashbrown::HashMap;

use super::sections::section_bytes;

type Bytes = EndianSlice<'static, LittleEndian>;

/// An entry refers to its declaration through at most this many others.
const MAX_REFERENCES: usize = 4;

pub struct CallSites {
    dwarf: Dwarf<Bytes>,
    /// The code of the units that have not been read yet.
    unread: Vec<(Range<u64>, UnitHeader<Bytes>)>,
    /// The stored name of the callee, by the return address.
    callees: HashMap<u64, &'static [u8]>,
}

fn load(elf: &object::File<'static>) -> gimli::Result<Dwarf<Bytes>> {
    Dwarf::load(|id| {
        Ok(Bytes::new(section_bytes(elf, id.name()).unwrap_or_default(), LittleEndian))
    })
}

impl CallSites {
    /// `shared` is the file that dwz has moved common parts to.
    pub fn new(
        elf: &object::File<'static>,
        shared: Option<&object::File<'static>>,
    ) -> gimli::Result<Self> {
        let (mut dwarf, mut unread) = (load(elf)?, Vec::new());
        shared.map(load).transpose()?.into_iter().for_each(|shared| dwarf.set_sup(shared));
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let mut ranges = dwarf.unit_ranges(&dwarf.unit(header)?)?;
            while let Some(range) = ranges.next()? {
                unread.push((range.begin..range.end, header));
            }
        }
        Ok(Self { dwarf, unread, callees: HashMap::new() })
    }

    pub fn callee(&mut self, return_address: u64) -> Option<&'static [u8]> {
        let call = return_address.wrapping_sub(1);
        if let Some((_, header)) =
            self.unread.iter().find(|(code, _)| code.contains(&call)).cloned()
        {
            self.unread.retain(|(_, other)| other.offset() != header.offset());
            // A malformed unit has the call sites that came before the fault.
            let _ = self.read(header);
        }
        self.callees.get(&return_address).copied()
    }

    fn read(&mut self, header: UnitHeader<Bytes>) -> gimli::Result<()> {
        let unit = self.dwarf.unit(header)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            let (address, origin) = match entry.tag() {
                gimli::DW_TAG_call_site => (gimli::DW_AT_call_return_pc, gimli::DW_AT_call_origin),
                gimli::DW_TAG_GNU_call_site => (gimli::DW_AT_low_pc, gimli::DW_AT_abstract_origin),
                _ => continue,
            };
            if let (Some(address), Some(AttributeValue::UnitRef(origin))) =
                (entry.attr_value(address), entry.attr_value(origin))
                && let Some(address) = self.dwarf.attr_address(&unit, address)?
                && let Some(name) = self.name_of(&unit, origin)
            {
                self.callees.insert(address, name);
            }
        }
        Ok(())
    }

    fn name_of(&self, unit: &Unit<Bytes>, mut offset: UnitOffset) -> Option<&'static [u8]> {
        for _ in 0..MAX_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            let first_of =
                |names: [gimli::DwAt; 2]| names.into_iter().find_map(|it| entry.attr_value(it));
            if let Some(name) = first_of([gimli::DW_AT_linkage_name, gimli::DW_AT_name]) {
                return Some(self.dwarf.attr_string(unit, name).ok()?.slice());
            }
            let origin = first_of([gimli::DW_AT_specification, gimli::DW_AT_abstract_origin])?;
            let AttributeValue::UnitRef(origin) = origin else { return None };
            offset = origin;
        }
        None
    }
}
