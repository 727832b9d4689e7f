//! Keeps track of what tasks are called and which images address spaces have.
//!
//! A live name is in the catalog. When it ends, it is dropped at once if no record was written
//! while it held. Otherwise it moves to the caller's buffer, where it lasts as long as the samples
//! before it do. If that has no room, it stays in the catalog until the room there is needed.
//!
//! When live names alone fill the catalog, a new one goes straight to the buffer, with no end.
//! From then on each end is recorded there too, or else the trace is told that one is missing.

use core::ops::Range;

use super::engine::Engine;
use super::text::{clip, clip_build_id, packed};
use crate::error::Error;
use crate::format::buffer::decode::Packed;
use crate::format::buffer::layout::Lifetime;
use crate::format::pack::Packer;
use crate::format::record::{Alias, Ended, Idle, Image, Kernel, NamesLost, Note, TaskName};
use crate::ring::catalog::{Editor, Entry};

/// The key of the kernel's own images.
const NO_SPACE: u64 = u64::MAX;
/// Kept free for the note that says that a change was lost.
const SPARE_WORDS: usize = 16;
/// So many epochs in, no new name is taken, so that an epoch never comes twice.
const LAST_EPOCH: u32 = Lifetime::OPEN - 1;

/// Which live names a change ends.
#[derive(Clone, Default)]
struct Ending {
    task: Option<u64>,
    space: Option<u64>,
    /// Only the images that a new one at these addresses replaces.
    replaced_by: Option<Range<u64>>,
}

impl Ending {
    fn includes(&self, entry: &Entry<'_>) -> bool {
        match entry.tag() {
            TaskName::TAG => self.task == Some(entry.key()),
            Image::TAG if self.space == Some(entry.key()) => {
                // One that starts lower is only covered in part, and stays.
                let starts_in = |range: &Range<u64>| {
                    Image::unpack(entry.note(0).fields).is_ok_and(|old| range.contains(&old.start))
                };
                self.replaced_by.as_ref().is_none_or(starts_in)
            }
            _ => false,
        }
    }
}

/// One change of names, made on `cpu`.
struct Change<'a> {
    engine: &'a dyn Engine,
    cpu: usize,
    catalog: Editor<'a>,
    /// The first epoch of the names that it adds.
    first: u32,
}

impl<'a> Change<'a> {
    /// Ends some names. `changes_hands` says that their task or space is another's from now on.
    fn begin(engine: &'a dyn Engine, cpu: usize, ending: Ending, changes_hands: bool) -> Self {
        let mut catalog = engine.buffers().catalog().edit();
        let epoch = catalog.epoch();
        let names_task = |entry: Entry<'_>| entry.tag() == TaskName::TAG && ending.includes(&entry);
        if let Some(task) = ending.task
            && catalog.entries().filter(Entry::is_live).any(names_task)
        {
            // What the task has counted so far belongs to its old name.
            engine.end_turn(cpu, task);
        }
        let any = catalog.end_entries(|entry| {
            let note =
                (ending.includes(entry) || epoch == LAST_EPOCH).then(|| entry.note(epoch))?;
            let first = note.lifetime.map_or(0, |lifetime| lifetime.first);
            let is_needed = engine.buffers().rings().any(|ring| ring.has_records_since(first));
            Some(is_needed && !engine.write_note(cpu, &note))
        });
        // A name that replaces nothing also holds for the samples before it, as far back as its
        // task or space cannot have been another's.
        let mut change = Self { engine, cpu, first: catalog.books.settled_since, catalog };
        if (any || changes_hands || change.catalog.books.overflowed) && epoch <= LAST_EPOCH {
            change.first = change.catalog.next_epoch();
            engine.buffers().rings().for_each(|ring| ring.announce_epoch(change.first));
            if changes_hands || ending.space.is_some() {
                change.catalog.books.settled_since = change.first;
            }
        }
        if change.catalog.books.has_open_names {
            let space = ending.space.filter(|_| ending.replaced_by.is_none());
            change.end_open_names(ending.task, space);
        }
        change
    }

    #[inline(never)]
    fn end_open_names(&mut self, task: Option<u64>, space: Option<u64>) {
        let ended = Ended::new(task, space, self.first.into());
        let mut scratch = [0; 32];
        let fields = Packer::pack(&mut scratch, |out| ended.pack(out)).unwrap_or_default();
        let note = Packed { tag: Ended::TAG, fields, lifetime: None };
        if (task.is_some() || space.is_some()) && !self.engine.write_note(self.cpu, &note) {
            self.give_up_open_names();
        }
    }

    /// Tells the trace that no name without an end can be trusted from now on.
    #[inline(never)]
    fn give_up_open_names(&mut self) {
        if !core::mem::take(&mut self.catalog.books.has_open_names) {
            return;
        }
        // With one such note, a later one says nothing new.
        if !self.catalog.entries().any(|entry| entry.tag() == NamesLost::TAG && entry.is_live()) {
            let mut scratch = [0; 5];
            let fields =
                Packer::pack(&mut scratch, |out| NamesLost::new(self.first.into()).pack(out));
            let note = live(NamesLost::TAG, fields.unwrap_or_default(), 0);
            self.catalog.append(self.engine.now(), 0, &note, 0);
        }
    }

    /// Adds the name `fields` of the task or space `key`.
    fn add(&mut self, key: u64, tag: u8, fields: &[u8]) -> Result<(), Error> {
        let (note, time) = (live(tag, fields, self.first), self.engine.now());
        if self.catalog.epoch() > LAST_EPOCH {
            return Err(Error::CatalogFull);
        }
        if self.catalog.append(time, key, &note, SPARE_WORDS) {
            // The trace may never see this entry, so it cannot tell what this replaces.
            if tag == Image::TAG && self.catalog.books.has_open_names {
                self.end_open_names(None, Some(key));
            }
            return Ok(());
        }
        self.catalog.books.overflowed = true;
        let lifetime = Some(Lifetime { first: self.first, last: Lifetime::OPEN });
        if !self.engine.write_note(self.cpu, &Packed { lifetime, ..note }) {
            self.give_up_open_names();
            return Err(Error::CatalogFull);
        }
        self.catalog.books.has_open_names = true;
        Ok(())
    }

    #[inline(never)]
    fn add_name(&mut self, task: u64, name: &str) -> Result<(), Error> {
        packed(&TaskName::new(task, clip(name)), |tag, fields| self.add(task, tag, fields))
    }

    #[inline(never)]
    fn add_image(&mut self, space: Option<u64>, image: &ImageFile<'_>) -> Result<(), Error> {
        let ImageFile { range, name, build_id } = image;
        let len = range.end.saturating_sub(range.start);
        let image = Image::new(space, range.start, len, None, clip(name), clip_build_id(build_id));
        packed(&image, |tag, fields| self.add(space.unwrap_or(NO_SPACE), tag, fields))
    }

    /// Gives the task or space `child` a copy of each live name of `parent` that has `tag`.
    #[inline(never)]
    fn inherit(&mut self, tag: u8, parent: u64, child: u64) -> Result<(), Error> {
        let (mut copied, mut result) = (0, Ok(()));
        let scratch = &mut [0; crate::cpu::MAX_NOTE_BYTES];
        loop {
            // Adding may move the entries, so the next is found by its serial number.
            let mut entries = self.catalog.entries().filter(move |entry| entry.serial() > copied);
            let Some(entry) = entries
                .find(|entry| entry.is_live() && (entry.tag(), entry.key()) == (tag, parent))
            else {
                return result;
            };
            copied = entry.serial();
            let fields = Packer::pack(scratch, |out| pack_copy(out, &entry.note(0), child));
            drop(entries);
            result = result.and(self.add(child, tag, fields.unwrap_or_default()));
        }
    }
}

fn live(tag: u8, fields: &[u8], first: u32) -> Packed<'_> {
    Packed { tag, fields, lifetime: Some(Lifetime { first, last: Lifetime::LIVE }) }
}

/// Packs a task's name or an image for the task or space `key`.
#[inline(never)]
fn pack_copy(out: &mut Packer<'_>, note: &Packed<'_>, key: u64) {
    if note.tag == TaskName::TAG {
        TaskName { task: key, ..TaskName::unpack(note.fields).unwrap_or_default() }.pack(out);
    } else {
        Image { space: Some(key), ..Image::unpack(note.fields).unwrap_or_default() }.pack(out);
    }
}

/// An ELF file that is loaded.
pub(super) struct ImageFile<'a> {
    pub range: Range<u64>,
    pub name: &'a str,
    pub build_id: &'a [u8],
}

impl dyn Engine + '_ {
    pub fn name_task(&self, cpu: usize, task: u64, name: &str) -> Result<(), Error> {
        let ending = Ending { task: Some(task), ..Ending::default() };
        Change::begin(self, cpu, ending, false).add_name(task, name)
    }

    pub fn declare_image(
        &self,
        cpu: usize,
        space: Option<u64>,
        image: &ImageFile<'_>,
    ) -> Result<(), Error> {
        let (key, replaced_by) = (space.unwrap_or(NO_SPACE), Some(image.range.clone()));
        let ending = Ending { task: None, space: Some(key), replaced_by };
        Change::begin(self, cpu, ending, false).add_image(space, image)
    }

    pub fn fork(
        &self,
        cpu: usize,
        [parent, child]: [u64; 2],
        spaces: Option<[u64; 2]>,
    ) -> Result<(), Error> {
        let spaces = spaces.filter(|[parent, child]| parent != child);
        let task = Some(child).filter(|child| *child != parent);
        let ending = Ending { task, space: spaces.map(|[_, child]| child), replaced_by: None };
        let mut change = Change::begin(self, cpu, ending, true);
        let named = task.map_or(Ok(()), |child| change.inherit(TaskName::TAG, parent, child));
        named
            .and(spaces.map_or(Ok(()), |[parent, child]| change.inherit(Image::TAG, parent, child)))
    }

    pub fn exec(
        &self,
        cpu: usize,
        task: u64,
        space: u64,
        image: &ImageFile<'_>,
    ) -> Result<(), Error> {
        let ending = Ending { task: Some(task), space: Some(space), replaced_by: None };
        let mut change = Change::begin(self, cpu, ending, true);
        let file_name = image.name.rsplit('/').next().unwrap_or(image.name);
        change.add_name(task, file_name).and(change.add_image(Some(space), image))
    }

    pub fn exit(&self, cpu: usize, task: Option<u64>, space: Option<u64>) {
        Change::begin(self, cpu, Ending { task, space, replaced_by: None }, true);
    }

    pub fn declare_kernel(&self, load_bias: u64, build_id: &[u8]) -> Result<(), Error> {
        let kernel = Kernel::new(load_bias, clip_build_id(build_id));
        packed(&kernel, |tag, fields| self.declare(0, tag, fields))
    }

    pub fn declare_idle(&self, task: u64) -> Result<(), Error> {
        packed(&Idle::new(task), |tag, fields| self.declare(task, tag, fields))
    }

    pub fn declare_alias(&self, range: Range<u64>, link_address: u64) -> Result<(), Error> {
        let alias = Alias::new(range.start, range.end.saturating_sub(range.start), link_address);
        packed(&alias, |tag, fields| self.declare(range.start, tag, fields))
    }

    /// Adds a fact that holds in every epoch, in place of any with the same `key`.
    fn declare(&self, key: u64, tag: u8, fields: &[u8]) -> Result<(), Error> {
        let mut catalog = self.buffers().catalog().edit();
        catalog.end_entries(|entry| ((entry.tag(), entry.key()) == (tag, key)).then_some(false));
        let stored = catalog.append(self.now(), key, &live(tag, fields, 0), SPARE_WORDS);
        if stored { Ok(()) } else { Err(Error::CatalogFull) }
    }
}
