//! Finds the symbol that holds an address, and never guesses.

/// A symbol that may name code. `T` says where its name is.
pub struct Candidate<T> {
    pub start: u64,
    /// 0 for a label, such as an assembly function with no `.size`.
    pub len: u64,
    /// Where a label ends at the latest: the end of its section.
    pub limit: u64,
    /// Of several at one address, the lowest rank gives the name.
    pub rank: u8,
    pub name: T,
}

/// Ranges that do not overlap, in order.
pub struct Table<T>(Vec<(u64, u64, T)>);

impl<T: Copy> Table<T> {
    pub fn new(mut candidates: Vec<Candidate<T>>) -> Self {
        candidates.sort_by_key(|symbol| (symbol.start, symbol.len == 0, symbol.rank));
        candidates.dedup_by_key(|symbol| symbol.start);
        let mut ranges = Vec::with_capacity(candidates.len());
        // The sized symbol that reaches furthest so far.
        let mut outer: Option<(u64, T)> = None;
        for (index, symbol) in candidates.iter().enumerate() {
            let next = candidates.get(index + 1).map_or(u64::MAX, |next| next.start);
            outer = outer.filter(|(end, _)| *end > symbol.start);
            let end = match symbol.len {
                // A label inside a function does not take the rest of it.
                0 if outer.is_some() => symbol.start,
                0 => symbol.limit.max(symbol.start),
                len => symbol.start.saturating_add(len),
            };
            if end > symbol.start {
                ranges.push((symbol.start, end.min(next), symbol.name));
            }
            match outer {
                Some((outer_end, name)) if outer_end > end && end < next => {
                    ranges.push((end, outer_end.min(next), name))
                }
                Some((outer_end, _)) if outer_end > end => {}
                _ if symbol.len != 0 => outer = Some((end, symbol.name)),
                _ => {}
            }
        }
        Self(ranges)
    }

    pub fn find(&self, address: u64) -> Option<T> {
        self.find_with_range(address).map(|(_, name)| name)
    }

    pub fn find_with_range(&self, address: u64) -> Option<(std::ops::Range<u64>, T)> {
        let (start, end, name) =
            self.0[..self.0.partition_point(|(start, ..)| *start <= address)].last()?;
        (address < *end).then_some((*start..*end, *name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(symbols: &[(u64, u64, u8, &'static str)]) -> Table<&'static str> {
        let candidate =
            |&(start, len, rank, name)| Candidate { start, len, limit: 0x100, rank, name };
        Table::new(symbols.iter().map(candidate).collect())
    }

    #[test]
    fn the_gap_after_a_sized_symbol_has_no_name() {
        let table = table(&[(0x10, 8, 0, "first"), (0x20, 8, 0, "second")]);
        let found = [0xf, 0x10, 0x17, 0x18, 0x20, 0x28].map(|address| table.find(address));
        assert_eq!(found, [None, Some("first"), Some("first"), None, Some("second"), None]);
    }

    #[test]
    fn a_label_reaches_the_next_symbol_or_the_end_of_its_section() {
        let table = table(&[(0x10, 0, 0, "vectors"), (0x20, 4, 0, "sized"), (0x30, 0, 0, "last")]);
        let found = [0x1f, 0x24, 0xff, 0x100].map(|address| table.find(address));
        assert_eq!(found, [Some("vectors"), None, Some("last"), None]);
    }

    #[test]
    fn a_function_keeps_what_its_aliases_labels_and_inner_symbols_do_not_cover() {
        let table = table(&[
            (0x10, 0, 0, "section_start"),
            (0x10, 0x40, 2, "weak_alias"),
            (0x10, 0x40, 1, "function"),
            (0x18, 0, 0, "label"),
            (0x20, 8, 0, "inner"),
        ]);
        let found = [0x10, 0x19, 0x20, 0x28, 0x4f, 0x50].map(|address| table.find(address));
        let function = Some("function");
        assert_eq!(found, [function, function, Some("inner"), function, function, None]);
    }
}
