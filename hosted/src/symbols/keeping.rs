//! Makes the notes by which a trace keeps the names of the code that it has samples of.
//!
//! A function is kept when one of its addresses is first seen, so the notes can be written as
//! the samples are, and a trace that is cut short has the names of all that it holds.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use hashbrown::hash_map::Entry;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use perfmon_core::record::{
    Attribute, Data, KeptLines, KeptSegment, KeptSites, KeptSymbol, KeptText,
};

use super::binary::Binary;
use super::remembered::debug_file_key;
use super::sites::site_at;
use crate::trace::description::kept::Row;

/// With more debug information than this, to find lines would hold up the recording.
const MAX_DWARF_BYTES: u64 = 32 << 20;
/// A note has two parts of this size at most, and has to fit in a packet.
const MAX_PART_BYTES: usize = 16 << 10;
/// The lines of code that is inlined more deeply might not fit.
const MAX_FRAMES: usize = 1000;

/// Several guests may add their names to one trace, so no two texts in a process share a number.
static NEXT_TEXT: AtomicU64 = AtomicU64::new(1);

type Write<'a> = &'a mut dyn FnMut(Data<'_>) -> Result<()>;

/// The names of one trace.
#[derive(Default)]
pub struct KeptNames {
    files: IndexMap<*const Binary, File, foldhash::fast::RandomState>,
}

struct File {
    binary: Rc<Binary>,
    asked: HashSet<(u64, Wish)>,
    /// Those of `asked` that have not been looked up.
    new: Vec<(u64, Wish)>,
    /// The functions whose names are written, by their first address. Each has the instructions
    /// whose lines are not.
    named: HashMap<u64, Vec<Range<u64>>>,
    /// The names and paths that its lines refer to, with their numbers.
    texts: IndexMap<String, u64>,
}

/// What is wanted of an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wish {
    Function,
    Instruction,
    Site,
}

impl KeptNames {
    /// Asks for the name and all lines of the function at `link_address`. For a frame, that is its
    /// return address less 1. It is cheap to ask again.
    #[inline]
    pub fn see(&mut self, binary: &Rc<Binary>, link_address: u64) {
        self.ask(binary, link_address, Wish::Function);
    }

    /// The same for an address in a stack that is neither counted nor unwound. It keeps that one
    /// line, and what tells the callers that the walk has skipped.
    pub fn see_walked(&mut self, binary: &Rc<Binary>, link_address: u64) {
        self.ask(binary, link_address, Wish::Instruction);
        self.ask(binary, link_address, Wish::Site);
        if let Some(Some(target)) = binary.call_ending_at(link_address) {
            self.ask(binary, target, Wish::Site);
        }
    }

    #[inline]
    fn ask(&mut self, binary: &Rc<Binary>, address: u64, wish: Wish) {
        let file = self.files.entry(Rc::as_ptr(binary)).or_insert_with(|| {
            let (asked, new, named, texts) = Default::default();
            File { binary: Rc::clone(binary), asked, new, named, texts }
        });
        if file.asked.insert((address, wish)) && binary.holds(address) {
            file.new.push((address, wish));
        }
    }

    /// Passes on the notes for what has been seen since the last call.
    pub fn take_notes(&mut self, mut write: impl FnMut(Data<'_>) -> Result<()>) -> Result<()> {
        self.files.values_mut().try_for_each(|file| file.take_notes(&mut write))
    }
}

impl File {
    fn take_notes(&mut self, write: Write<'_>) -> Result<()> {
        let (binary, mut rows, mut sites) = (&*self.binary, Vec::new(), Vec::new());
        if self.named.is_empty() && !self.new.is_empty() {
            describe(binary, write)?;
        }
        for (address, wish) in self.new.drain(..) {
            if wish == Wish::Site {
                sites.push(site_at(binary, address));
                continue;
            }
            let code = binary.function_at(address).unwrap_or(address..address.saturating_add(1));
            let unwritten = match self.named.entry(code.start) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    write_symbol(binary, &code, write)?;
                    let is_cheap = (1..=MAX_DWARF_BYTES).contains(&binary.dwarf_bytes());
                    new.insert(if is_cheap { binary.rows_in(code) } else { Vec::new() })
                }
            };
            rows.extend(
                unwritten.extract_if(.., |row| wish == Wish::Function || row.contains(&address)),
            );
        }
        write_lines(binary, rows, &mut self.texts, write)?;
        // A site has nine numbers of up to 10 bytes.
        sites.chunks(MAX_PART_BYTES / 90).try_for_each(|sites| {
            let mut packed = Vec::new();
            sites.iter().for_each(|site| site.pack(&mut packed));
            write(KeptSites::new(binary.identity(), &packed).into())
        })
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

fn write_lines(
    binary: &Binary,
    mut rows: Vec<Range<u64>>,
    texts: &mut IndexMap<String, u64>,
    write: Write<'_>,
) -> Result<()> {
    rows.sort_unstable_by_key(|row| row.start);
    let known = texts.len();
    let next = || NEXT_TEXT.fetch_add(1, Ordering::Relaxed);
    let mut number =
        |text: Option<String>| text.map_or(0, |it| *texts.entry(it).or_insert_with(next));
    let rows = rows.into_iter().map(|code| {
        let frames = binary.source_at(code.start).into_iter();
        let frames = frames.map(|it| [number(it.name), number(it.file), it.line.into()]);
        Row { code, frames: frames.collect() }
    });
    let mut rows: Vec<_> =
        rows.filter(|row| (1..=MAX_FRAMES).contains(&row.frames.len())).collect();
    rows.dedup_by(|next, kept| {
        let goes_on = next.code.start == kept.code.end && next.frames == kept.frames;
        kept.code.end = if goes_on { next.code.end } else { kept.code.end };
        goes_on
    });
    for (text, number) in &texts[known..] {
        write(KeptText::new(binary.identity(), *number, limited(text.as_bytes())).into())?;
    }
    let (mut end, mut packed) = (0, Vec::new());
    for (left, row) in (0..rows.len()).rev().zip(&rows) {
        row.pack(std::mem::replace(&mut end, row.code.end), &mut packed);
        if packed.len() >= MAX_PART_BYTES || left == 0 {
            write(KeptLines::new(binary.identity(), &packed).into())?;
            (end, packed) = (0, Vec::new());
        }
    }
    Ok(())
}
