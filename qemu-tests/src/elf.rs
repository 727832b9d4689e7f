//! Reads a guest's ELF file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol};

/// The libraries that a program needs.
pub fn needed_libraries(path: &Path) -> Result<Vec<String>> {
    let listing =
        crate::command::text(std::process::Command::new("readelf").arg("--dynamic").arg(path))?;
    let names = listing
        .lines()
        .filter(|line| line.contains("(NEEDED)"))
        .filter_map(|line| line.split(['[', ']']).nth(1));
    Ok(names.map(Into::into).collect())
}

/// The bytes of code, constants and initial data.
pub fn image_bytes(path: &Path) -> Result<u64> {
    let bytes = std::fs::read(path)?;
    // Not by kind: a `.rodata` that holds any merged strings has a kind of its own.
    Ok(object::File::parse(&*bytes)?
        .sections()
        .filter(|section| section.address() != 0 && !section.kind().is_bss())
        .map(|section| section.size())
        .sum())
}

/// The address of each symbol.
pub fn symbols(path: &Path) -> Result<HashMap<String, u64>> {
    let bytes = std::fs::read(path)?;
    object::File::parse(&*bytes)?
        .symbols()
        .map(|symbol| Ok((symbol.name()?.into(), symbol.address())))
        .collect()
}
