//! Reads a guest's ELF file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use object::{Object, ObjectSymbol};

/// The address of each symbol.
pub fn symbols(path: &Path) -> Result<HashMap<String, u64>> {
    let bytes = std::fs::read(path)?;
    object::File::parse(&*bytes)?
        .symbols()
        .map(|symbol| Ok((symbol.name()?.into(), symbol.address())))
        .collect()
}
