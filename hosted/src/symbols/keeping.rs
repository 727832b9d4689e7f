//! Makes the notes by which a trace keeps the names of the code that it has samples of.
//!
//! A function is kept whole when one of its addresses is first seen, so the notes can be written as
//! the samples are, and a trace that is cut short has the names of all that it holds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use anyhow::Result;
use hashbrown::HashSet;
use indexmap::IndexMap;
use perfmon_core::record::{Attribute, Data, KeptLines, KeptSegment, KeptSites, KeptSymbol};

use super::binary::Binary;
use super::remembered::debug_file_key;
use super::sites::site_at;
use crate::trace::description::kept::pack_row;

/// With more debug information than this, to find lines would hold up the recording.
const MAX_DWARF_BYTES: u64 = 32 << 20;
/// A note has three parts of this size at most, and has to fit in a packet.
const MAX_PART_BYTES: usize = 16 << 10;

type Write<'a> = &'a mut dyn FnMut(Data<'_>) -> Result<()>;

/// The names of one trace.
#[derive(Default)]
pub struct KeptNames {
    files: IndexMap<*const Binary, File, foldhash::fast::RandomState>,
}

struct File {
    binary: Rc<Binary>,
    is_described: bool,
    seen: HashSet<u64>,
    /// Those of `seen` that have not been looked up.
    new: Vec<u64>,
    /// The first addresses of the code that has its notes.
    kept: HashSet<u64>,
    /// The same as `seen` and `new`, for walked stacks.
    walked: HashSet<u64>,
    newly_walked: Vec<u64>,
}

impl KeptNames {
    /// Asks for the names of the code at `link_address`. For a frame, that is its return address
    /// less 1. It is cheap to ask again.
    #[inline]
    pub fn see(&mut self, binary: &Rc<Binary>, link_address: u64) {
        let file = self.file(binary);
        file.new.extend(file.seen.insert(link_address).then_some(link_address));
    }

    /// The same for an address in a stack that is neither counted nor unwound. It also keeps what
    /// tells the callers that the walk has skipped.
    pub fn see_walked(&mut self, binary: &Rc<Binary>, link_address: u64) {
        self.see(binary, link_address);
        let file = self.file(binary);
        let target = binary.call_ending_at(link_address).flatten();
        let addresses = [link_address].into_iter().chain(target).filter(|it| binary.holds(*it));
        file.newly_walked.extend(addresses.filter(|address| file.walked.insert(*address)));
    }

    #[inline]
    fn file(&mut self, binary: &Rc<Binary>) -> &mut File {
        self.files.entry(Rc::as_ptr(binary)).or_insert_with(|| {
            let (is_described, seen, new, kept, walked, newly_walked) = Default::default();
            File { binary: Rc::clone(binary), is_described, seen, new, kept, walked, newly_walked }
        })
    }

    /// Passes on the notes for what has been seen since the last call.
    pub fn take_notes(&mut self, mut write: impl FnMut(Data<'_>) -> Result<()>) -> Result<()> {
        self.files.values_mut().try_for_each(|file| file.take_notes(&mut write))
    }
}

impl File {
    fn take_notes(&mut self, write: Write<'_>) -> Result<()> {
        let binary = &*self.binary;
        for address in self.new.drain(..).filter(|address| binary.holds(*address)) {
            if !std::mem::replace(&mut self.is_described, true) {
                describe(binary, write)?;
            }
            let code = binary.function_at(address).unwrap_or(address..address.saturating_add(1));
            if self.kept.insert(code.start) {
                write_symbol(binary, &code, write)?;
                if binary.dwarf_bytes() <= MAX_DWARF_BYTES {
                    write_lines(binary, code, write)?;
                }
            }
        }
        // A site has nine numbers of up to 10 bytes.
        for addresses in std::mem::take(&mut self.newly_walked).chunks(MAX_PART_BYTES / 90) {
            let mut packed = Vec::new();
            addresses.iter().for_each(|address| site_at(binary, *address).pack(&mut packed));
            write(KeptSites::new(binary.identity(), &packed).into())?;
        }
        Ok(())
    }
}

fn limited(text: &[u8]) -> &[u8] {
    text.get(..MAX_PART_BYTES).unwrap_or(text)
}

fn describe(binary: &Binary, write: Write<'_>) -> Result<()> {
    if let Some(path) = binary.debug_path() {
        let (key, path) = (debug_file_key(binary), std::path::absolute(path)?);
        write(Attribute::new(key.as_bytes(), path.as_os_str().as_bytes()).into())?;
    }
    binary.segments.iter().try_for_each(|segment| {
        let offset = (segment.file_size != 0 && segment.executable).then_some(segment.offset);
        write(KeptSegment::new(binary.identity(), segment.address, segment.size, offset).into())
    })
}

fn write_symbol(binary: &Binary, code: &Range<u64>, write: Write<'_>) -> Result<()> {
    let Some(symbol) = binary.symbol_at(code.start) else { return Ok(()) };
    let (entry, file) = (symbol.start.unwrap_or(code.start), limited(symbol.file.unwrap_or(&[])));
    symbol.names.iter().try_for_each(|name| {
        let (identity, len) = (binary.identity(), code.end - code.start);
        write(KeptSymbol::new(identity, code.start, len, entry, limited(name), file).into())
    })
}

fn write_lines(binary: &Binary, code: Range<u64>, write: Write<'_>) -> Result<()> {
    let mut by_frame = BTreeMap::<_, Vec<_>>::new();
    for row in binary.rows_in(code) {
        for (depth, frame) in (0..).zip(binary.source_at(row.start).into_iter().rev()) {
            let key = (depth, frame.name.unwrap_or_default(), frame.file.unwrap_or_default());
            by_frame.entry(key).or_default().push((row.clone(), frame.line));
        }
    }
    for ((depth, name, file), rows) in by_frame {
        let [name, file] = [&name, &file].map(|text| limited(text.as_bytes()));
        // A row has two numbers of up to 10 bytes and one of 5.
        for rows in rows.chunks(MAX_PART_BYTES / 25) {
            let (mut end, mut packed) = (0, Vec::new());
            for (row, line) in rows {
                pack_row(std::mem::replace(&mut end, row.end), row, *line, &mut packed);
            }
            write(KeptLines::new(binary.identity(), depth, name, file, &packed).into())?;
        }
    }
    Ok(())
}
