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
use super::text::{clip, clip_build_id};
use crate::error::Error;
use crate::format::buffer::decode::Packed;
use crate::format::buffer::layout::Lifetime;
use crate::format::event::Label;
use crate::format::pack::Packer;
use crate::format::record::{
    Alias, Ended, Idle, Image, Kernel, LabelName, NamesLost, Note, TaskName,
};
use crate::ring::catalog::{Editor, Entry};

/// The key of the kernel's own images.
const NO_SPACE: u64 = u64::MAX;
/// Kept free for the note that says that a change was lost.
const SPARE_WORDS: usize = 16;
/// So many epochs in, no new name is taken, so that an epoch never comes twice.
const LAST_EPOCH: u32 = Lifetime::OPEN - 1;

/// Which live names a change ends.
#[derive(Default)]
struct Ending<'a> {
    task: Option<u64>,
    space: Option<u64>,
    /// Only the images that a new one at these addresses replaces.
    replaced_by: Option<&'a Range<u64>>,
}

impl Ending<'_> {
    fn includes(&self, entry: &Entry<'_>) -> bool {
        match entry.tag() {
            TaskName::TAG => self.task == Some(entry.key()),
            Image::TAG if self.space == Some(entry.key()) => {
                // One that starts lower is only covered in part, and stays.
                self.replaced_by.is_none_or(|range| starts_in(entry, range))
            }
            _ => false,
        }
    }
}

#[inline(never)]
fn starts_in(image: &Entry<'_>, range: &Range<u64>) -> bool {
    let mut note = Image::default();
    note.read(image.note(0).fields).is_ok() && range.contains(&note.start)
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
    fn begin(engine: &'a dyn Engine, cpu: usize, ending: Ending<'_>, changes_hands: bool) -> Self {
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

    /// Adds the name `fields` of the task or space `key`, and says whether there was room.
    fn add(&mut self, key: u64, tag: u8, fields: &[u8]) -> bool {
        let (note, time) = (live(tag, fields, self.first), self.engine.now());
        if self.catalog.epoch() > LAST_EPOCH {
            return false;
        }
        if self.catalog.append(time, key, &note, SPARE_WORDS) {
            // The trace may never see this entry, so it cannot tell what this replaces.
            if tag == Image::TAG && self.catalog.books.has_open_names {
                self.end_open_names(None, Some(key));
            }
            return true;
        }
        self.catalog.books.overflowed = true;
        let lifetime = Some(Lifetime { first: self.first, last: Lifetime::OPEN });
        if !self.engine.write_note(self.cpu, &Packed { lifetime, ..note }) {
            self.give_up_open_names();
            return false;
        }
        self.catalog.books.has_open_names = true;
        true
    }

    #[inline(never)]
    fn add_name(&mut self, task: u64, name: &str) -> bool {
        let scratch = &mut *self.engine.buffers().shared().name.lock();
        let fields = Packer::pack(scratch, |out| TaskName::new(task, clip(name)).pack(out));
        self.add(task, TaskName::TAG, fields.unwrap_or_default())
    }

    #[inline(never)]
    fn add_image(&mut self, space: Option<u64>, image: &ImageFile<'_>) -> bool {
        let scratch = &mut *self.engine.buffers().shared().name.lock();
        let fields = Packer::pack(scratch, |out| image.pack(out, space));
        self.add(space.unwrap_or(NO_SPACE), Image::TAG, fields.unwrap_or_default())
    }

    /// Gives the task or space `child` a copy of each live name of `parent` that has `tag`.
    #[inline(never)]
    fn inherit(&mut self, tag: u8, parent: u64, child: u64) -> bool {
        let (mut copied, mut stored) = (0, true);
        let scratch = &mut *self.engine.buffers().shared().name.lock();
        loop {
            // Adding may move the entries, so the next is found by its serial number.
            let mut entries = self.catalog.entries().filter(move |entry| entry.serial() > copied);
            let Some(entry) = entries
                .find(|entry| entry.is_live() && (entry.tag(), entry.key()) == (tag, parent))
            else {
                return stored;
            };
            copied = entry.serial();
            let fields = Packer::pack(scratch, |out| pack_copy(out, &entry.note(0), child));
            drop(entries);
            stored &= self.add(child, tag, fields.unwrap_or_default());
        }
    }
}

fn or_full(stored: bool) -> Result<(), Error> {
    if stored { Ok(()) } else { Err(Error::CatalogFull) }
}

fn live(tag: u8, fields: &[u8], first: u32) -> Packed<'_> {
    Packed { tag, fields, lifetime: Some(Lifetime { first, last: Lifetime::LIVE }) }
}

/// Packs a task's name or an image for the task or space `key`.
#[inline(never)]
fn pack_copy(out: &mut Packer<'_>, note: &Packed<'_>, key: u64) {
    if note.tag == TaskName::TAG {
        let mut name = TaskName::default();
        let _ = name.read(note.fields);
        name.task = key;
        name.pack(out);
    } else {
        let mut image = Image::default();
        let _ = image.read(note.fields);
        image.space = Some(key);
        image.pack(out);
    }
}

/// An ELF file that is loaded.
pub(super) struct ImageFile<'a> {
    pub range: Range<u64>,
    pub name: &'a str,
    pub build_id: &'a [u8],
}

impl ImageFile<'_> {
    #[inline(never)]
    fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or(self.name)
    }

    #[inline(never)]
    fn pack(&self, out: &mut Packer<'_>, space: Option<u64>) {
        let Self { range, name, build_id } = self;
        let len = range.end.saturating_sub(range.start);
        Image::new(space, range.start, len, None, clip(name), clip_build_id(build_id)).pack(out);
    }
}

impl dyn Engine + '_ {
    pub fn name_task(&self, cpu: usize, task: u64, name: &str) -> Result<(), Error> {
        let ending = Ending { task: Some(task), ..Ending::default() };
        or_full(Change::begin(self, cpu, ending, false).add_name(task, name))
    }

    pub fn declare_image(
        &self,
        cpu: usize,
        space: Option<u64>,
        image: &ImageFile<'_>,
    ) -> Result<(), Error> {
        let (key, replaced_by) = (space.unwrap_or(NO_SPACE), Some(&image.range));
        let ending = Ending { task: None, space: Some(key), replaced_by };
        or_full(Change::begin(self, cpu, ending, false).add_image(space, image))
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
        let named = task.is_none_or(|child| change.inherit(TaskName::TAG, parent, child));
        or_full(
            named & spaces.is_none_or(|[parent, child]| change.inherit(Image::TAG, parent, child)),
        )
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
        or_full(change.add_name(task, image.file_name()) & change.add_image(Some(space), image))
    }

    pub fn exit(&self, cpu: usize, task: Option<u64>, space: Option<u64>) {
        Change::begin(self, cpu, Ending { task, space, replaced_by: None }, true);
    }

    pub fn declare_kernel(&self, load_bias: u64, build_id: &[u8]) -> Result<(), Error> {
        self.declare(0, &Kernel::new(load_bias, clip_build_id(build_id)))
    }

    pub fn declare_idle(&self, task: u64) -> Result<(), Error> {
        self.declare(task, &Idle::new(task))
    }

    pub fn declare_label(&self, Label(label): Label, name: &str) -> Result<(), Error> {
        self.declare(label.into(), &LabelName::new(label.into(), clip(name)))
    }

    pub fn declare_alias(&self, range: Range<u64>, link_address: u64) -> Result<(), Error> {
        let alias = Alias::new(range.start, range.end.saturating_sub(range.start), link_address);
        self.declare(range.start, &alias)
    }

    /// Adds a fact that holds in every epoch, in place of any with the same `key`.
    fn declare<N: Note>(&self, key: u64, note: &N) -> Result<(), Error> {
        let mut catalog = self.buffers().catalog().edit();
        catalog.end_entries(|entry| ((entry.tag(), entry.key()) == (N::TAG, key)).then_some(false));
        let scratch = &mut *self.buffers().shared().name.lock();
        let fields = Packer::pack(scratch, |out| note.pack(out)).unwrap_or_default();
        or_full(catalog.append(self.now(), key, &live(N::TAG, fields, 0), SPARE_WORDS))
    }
}
