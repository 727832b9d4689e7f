//! Names from the trace itself, for code whose file is gone, rebuilt or stripped.

use std::rc::Rc;

use perfmon_core::record::Privilege;

use super::binary::Binary;
use super::dwarf::SourceFrame;
use super::files::Files;
use super::functions::Symbol;
use crate::trace::description::kept::KeptFile;
use crate::trace::description::{Description, Mapping};

/// An address in a file whose names the trace keeps.
#[derive(Clone, Copy)]
pub struct Kept<'a> {
    file: &'a KeptFile,
    /// Of the file, in [`Description::kept`].
    pub index: usize,
    pub linked: u64,
}

impl<'a> Kept<'a> {
    pub fn new(description: &'a Description, (index, linked): (usize, u64)) -> Self {
        Self { file: &description.kept[index], index, linked }
    }

    pub fn symbol(self) -> Option<Symbol<'a>> {
        let symbol = self.file.symbol_at(self.linked)?;
        Some(Symbol {
            start: Some(symbol.entry),
            names: symbol.names.iter().map(|name| &name[..]).collect(),
            file: Some(&symbol.source_file[..]).filter(|file| !file.is_empty()),
        })
    }

    pub fn source(self) -> Vec<SourceFrame> {
        let text = |number| Some(String::from_utf8_lossy(self.file.text(number)?).into());
        let frame = |&[name, file, line]: &[u64; 3]| SourceFrame {
            name: text(name),
            file: text(file),
            line: line as u32,
        };
        self.file.frames_at(self.linked).iter().map(frame).collect()
    }

    /// What the trace keeps of `address`, unless its `binary` has a name for it.
    pub fn at(
        files: &Files,
        description: &'a Description,
        mapping: Option<Mapping>,
        privilege: Privilege,
        address: u64,
        binary: Option<&(Rc<Binary>, u64)>,
    ) -> Option<Self> {
        match (binary, mapping) {
            _ if description.kept.is_empty() => None,
            (Some((binary, linked)), _) => {
                let (index, _, file) = description.kept.get_full(binary.identity())?;
                let kept = Self { file, index, linked: *linked };
                (binary.function_at(*linked).is_none() && kept.symbol().is_some()).then_some(kept)
            }
            (None, Some(mapping)) => {
                let identity = &description.spaces.files[mapping.file].build_id;
                let (index, _, file) = description.kept.get_full(identity)?;
                Some(Self { file, index, linked: file.link_address(&mapping, address)? })
            }
            (None, None) if privilege == Privilege::User => None,
            (None, None) => Self::in_kernel(files, description, address),
        }
    }

    pub fn in_kernel(files: &Files, description: &'a Description, address: u64) -> Option<Self> {
        let (kernel, bias) = files.kept_kernel.as_ref().filter(|_| files.kernel.is_none())?;
        let (index, _, file) = description.kept.get_full(&kernel.identity())?;
        let linked = address.wrapping_sub(*bias);
        file.holds(linked).then_some(Self { file, index, linked })
    }
}
