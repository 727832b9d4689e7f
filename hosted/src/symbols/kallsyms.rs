//! Linux's list of kernel symbols.

use super::table::{Candidate, Table};

/// A function with no size is taken to end this far on at the latest.
const MAX_FUNCTION: u64 = 1 << 20;

/// The address, whether it is code, and the name of each symbol in `text`. Lines of another form
/// are passed over, and so are the zeros that the kernel shows in place of hidden addresses.
pub fn parse(text: &[u8]) -> impl Iterator<Item = (u64, bool, &[u8])> {
    text.split(|byte| matches!(byte, b'\n' | b'\r')).filter_map(|line| {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let address = u64::from_str_radix(std::str::from_utf8(words.next()?).ok()?, 16).ok()?;
        let [kind] = words.next()? else { return None };
        (address != 0).then_some((address, b"tTwW".contains(kind), words.next()?))
    })
}

/// Of names for one address the lowest wins: `_text` and its kind share theirs with a function.
pub fn rank(name: &[u8]) -> u8 {
    name.iter().take_while(|byte| **byte == b'_').take(8).count() as u8
}

/// Kernel functions by address.
pub struct KernelSymbols {
    /// Start, size and name. Data symbols have no name, and only end the function before them.
    symbols: Vec<(u64, u64, Vec<u8>)>,
    table: Table<usize>,
}

impl KernelSymbols {
    pub fn new(symbols: Vec<(u64, u64, Vec<u8>)>) -> Self {
        let candidates = symbols.iter().enumerate().map(|(index, (start, len, name))| Candidate {
            start: *start,
            len: *len,
            limit: start.saturating_add(MAX_FUNCTION),
            rank: if name.is_empty() { u8::MAX } else { rank(name) },
            name: index,
        });
        Self { table: Table::new(candidates.collect()), symbols }
    }

    /// `shift` is added to each address.
    pub fn from_text(text: &[u8], shift: u64) -> Self {
        Self::new(
            parse(text)
                .map(|(start, code, name)| {
                    (start.wrapping_add(shift), 0, if code { name.into() } else { Vec::new() })
                })
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<&[u8]> {
        Some(&self.symbols[self.table.find(address)?].2[..]).filter(|name| !name.is_empty())
    }
}

/// The running kernel's build id, from its notes.
pub fn running_build_id() -> Option<Vec<u8>> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut input = crate::perf::fields::Fields(&notes);
    loop {
        let (name_len, len, kind) = (input.u32()? as usize, input.u32()? as usize, input.u32()?);
        let (name, content) =
            (input.bytes(name_len.next_multiple_of(4))?, input.bytes(len.next_multiple_of(4))?);
        if name == b"GNU\0" && kind == object::elf::NT_GNU_BUILD_ID.0 {
            return Some(content[..len].into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_end_and_a_banner_give_the_same_symbols() {
        for end in ["\n", "\r\n", "\r"] {
            let lines = ["$ cat /proc/kallsyms", "10 T one", "", "2A t two\t[module]", "30 D data"];
            let symbols = KernelSymbols::from_text(lines.join(end).as_bytes(), 0);
            let found = [0x10, 0x2a, 0x30].map(|address| symbols.find(address));
            assert_eq!(found, [Some(&b"one"[..]), Some(b"two"), None]);
        }
    }
}
