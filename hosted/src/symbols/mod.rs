//! Gives addresses their functions and lines. Each address is looked up once.

mod binary;
mod callers;
mod cfi;
mod files;
mod frames;
mod given;
mod instructions;
mod kallsyms;
mod prologues;
mod remembered;
mod table;
mod unwind;

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use anyhow::Result;
pub use binary::Binary;
pub use callers::{Callers, Step};
pub use cfi::Registers;
use files::Files;
pub use files::{Options, Pcs};
use hashbrown::HashMap;
use indexmap::IndexSet;
pub use instructions::{Effect, Instruction};
use perfmon_core::record::Privilege;
pub use remembered::{Remembered, kernel_file};
pub use unwind::{Program, unwind};

use crate::formats::perf::LINUX_KERNEL;
use crate::text::clean;
use crate::trace::description::{Description, Layout, Mapping};

/// A prime, so that aligned addresses use all of them.
const RECENT_PLACES: usize = 4093;

#[derive(PartialEq, Eq, Hash)]
pub struct Function {
    /// An address with no symbol gets a name that starts with `0x` or `[`.
    pub name: String,
    /// An index into [`Symbolizer::modules`].
    pub module: usize,
    pub named: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    /// An index into [`Symbolizer::functions`].
    pub function: usize,
    /// An index into [`Symbolizer::source_files`], and the line.
    pub source: Option<(usize, u32)>,
}

/// An address with what is known of it.
pub struct Place {
    pub address: u64,
    /// The file, and the address as that is linked.
    pub binary: Option<(Rc<Binary>, u64)>,
    /// The function of its symbol.
    pub function: usize,
    frames: Range<usize>,
}

impl Place {
    /// The address as its file is linked or, with no file, as it ran.
    pub fn link_address(&self) -> u64 {
        self.binary.as_ref().map_or(self.address, |(_, linked)| *linked)
    }
}

/// Where a sample was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub layout: Layout,
    pub privilege: Privilege,
}

/// What the trace says is at an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Image(Mapping),
    /// The kernel's text at this link address, mapped a second time.
    Alias(u64),
    /// A program that it cannot name.
    Unknown,
    /// Nothing, which leaves the kernel and the programs that were given with no image.
    Unsaid,
}

pub struct Symbolizer<'a> {
    description: &'a Description,
    files: Files<'a>,
    inline: bool,
    lines: bool,
    pub functions: IndexSet<Function, foldhash::fast::RandomState>,
    pub modules: IndexSet<String, foldhash::fast::RandomState>,
    pub source_files: IndexSet<String>,
    pub places: Vec<Place>,
    frames: Vec<Frame>,
    known_places: HashMap<(Owner, Privilege, u64), usize>,
    /// Places by a few bits of their address, which spares most lookups the search for a mapping.
    recent_places: Vec<Option<(Origin, u64, usize)>>,
    /// By the index of the mapped file.
    modules_of_images: HashMap<usize, usize>,
    /// By module and stored name, so that each is demangled once.
    known_symbols: HashMap<(usize, Vec<u8>), usize>,
}

impl<'a> Symbolizer<'a> {
    /// `lines` asks for source lines, which take debug information and time.
    /// `pcs` is called only if it takes them to find the kernel's file.
    pub fn new(
        description: &'a Description,
        options: &Options,
        lines: bool,
        pcs: impl FnOnce() -> Result<Pcs>,
    ) -> Result<Self> {
        Ok(Self {
            description,
            files: Files::new(description, options, pcs)?,
            inline: options.inline,
            lines,
            functions: IndexSet::default(),
            modules: IndexSet::default(),
            source_files: IndexSet::new(),
            places: Vec::new(),
            frames: Vec::new(),
            known_places: HashMap::new(),
            recent_places: vec![None; RECENT_PLACES],
            modules_of_images: HashMap::new(),
            known_symbols: HashMap::new(),
        })
    }

    pub fn description(&self) -> &'a Description {
        self.description
    }

    /// What the user should know about the files that were and were not used, the gravest
    /// first.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.files.take_notices()
    }

    /// The arguments of `--elf` that have matched nothing so far.
    pub fn unmatched_files(&self) -> Vec<String> {
        self.files.unmatched()
    }

    /// The images that addresses have been found in so far, and that have no file.
    pub fn images_without_file(&self) -> impl Iterator<Item = &String> {
        self.files.without_file.iter()
    }

    /// The kernel's file and its load bias, if one was given.
    pub fn kernel(&self) -> Option<(Rc<Binary>, u64)> {
        self.files.kernel.clone()
    }

    /// The given programs that the trace does not mention, which run at their link addresses.
    pub fn unplaced(&mut self) -> Vec<Rc<Binary>> {
        let programs = self.files.unplaced.clone();
        programs.iter().for_each(|program| self.files.mark_used(program));
        programs
    }

    pub fn binary_of(&mut self, mapping: &Mapping) -> Option<Rc<Binary>> {
        self.files.of(mapping)
    }

    /// The frames at `place`, innermost first. There is at least one.
    pub fn frames(&self, place: usize) -> &[Frame] {
        &self.frames[self.places[place].frames.clone()]
    }

    /// `file:line`, if that is known.
    pub fn source_of(&self, frame: Frame) -> Option<String> {
        frame.source.map(|(file, line)| format!("{}:{line}", self.source_files[file]))
    }

    #[inline]
    pub fn place(&mut self, origin: Origin, address: u64) -> usize {
        let slot = address as usize % RECENT_PLACES;
        let recent = self.recent_places[slot].filter(|seen| (seen.0, seen.1) == (origin, address));
        let place = recent.map_or_else(|| self.look_up(origin, address), |(.., place)| place);
        self.recent_places[slot] = Some((origin, address, place));
        place
    }

    fn look_up(&mut self, Origin { layout, privilege }: Origin, address: u64) -> usize {
        let spaces = &self.description.spaces;
        let in_user =
            (privilege != Privilege::Kernel).then(|| spaces.in_user(layout, address)).flatten();
        let in_kernel =
            || (privilege != Privilege::User).then(|| spaces.in_kernel(layout, address)).flatten();
        let (owner, privilege) = match (spaces.unalias(address), in_user.or_else(in_kernel)) {
            (Some(linked), _) => (Owner::Alias(linked), Privilege::Kernel),
            (_, Some(mapping)) if in_user.is_some() => (Owner::Image(*mapping), Privilege::User),
            (_, Some(mapping)) => (Owner::Image(*mapping), privilege),
            _ if spaces.is_unknown(layout, privilege, address) => (Owner::Unknown, privilege),
            _ => (Owner::Unsaid, privilege),
        };
        if let Some(known) = self.known_places.get(&(owner, privilege, address)) {
            return *known;
        }
        let place = match owner {
            Owner::Image(mapping) => self.resolve(Some(mapping), privilege, address),
            Owner::Alias(linked) => {
                let bias = self.kernel().map_or(self.description.kernel_bias, |(_, bias)| bias);
                Place { address, ..self.resolve(None, privilege, linked.wrapping_add(bias)) }
            }
            Owner::Unknown => self.in_unknown_program(address),
            Owner::Unsaid => self.resolve(None, privilege, address),
        };
        self.known_places.insert((owner, privilege, address), self.places.len());
        self.places.push(place);
        self.places.len() - 1
    }

    /// The module, if there is one, and the file with the link address.
    fn locate(
        &mut self,
        mapping: Option<Mapping>,
        privilege: Privilege,
        address: u64,
    ) -> (Option<usize>, Option<(Rc<Binary>, u64)>) {
        let name_of = |mapping: &Mapping| &self.description.spaces.files[mapping.file].name;
        if let Some(mapping) = mapping.filter(|mapping| !name_of(mapping).starts_with(LINUX_KERNEL))
        {
            let binary = self.files.of(&mapping).and_then(|binary| {
                let linked = match mapping.file_offset {
                    Some(offset) => {
                        binary.address_of_offset(offset.wrapping_add(address - mapping.start))?
                    }
                    None => binary.lowest_address().wrapping_add(address - mapping.start),
                };
                Some((binary, linked))
            });
            let add = || self.modules.insert_full(clean(name_of(&mapping))).0;
            return (Some(*self.modules_of_images.entry(mapping.file).or_insert_with(add)), binary);
        }
        let kernel = self.files.kernel.iter().filter(|_| privilege != Privilege::User);
        let programs = self.files.unplaced.iter().filter(|_| privilege != Privilege::Kernel);
        let found = (kernel.map(|(binary, bias)| (binary, address.wrapping_sub(*bias))))
            .chain(programs.map(|binary| (binary, address)))
            .find(|(binary, linked)| binary.holds(*linked));
        let found = found.map(|(binary, linked)| (Rc::clone(binary), linked));
        let module = found.as_ref().map(|(binary, _)| {
            self.files.mark_used(binary);
            self.modules.insert_full(clean(binary.path.as_os_str().as_bytes())).0
        });
        (module, found)
    }

    fn in_unknown_program(&mut self, address: u64) -> Place {
        let module = self.modules.insert_full("[unknown program]".into()).0;
        let (function, first) = (self.unnamed(module, format!("{address:#x}")), self.frames.len());
        self.push_frame(function, None);
        Place { address, binary: None, function, frames: first..self.frames.len() }
    }

    fn resolve(&mut self, mapping: Option<Mapping>, privilege: Privilege, address: u64) -> Place {
        let (own_module, binary) = self.locate(mapping, privilege, address);
        let side = match privilege {
            Privilege::Kernel => "[kernel]",
            Privilege::User => "[user]",
            _ => "[unknown]",
        };
        let module = own_module.unwrap_or_else(|| self.modules.insert_full(side.into()).0);
        let symbol = match &binary {
            Some((binary, linked)) => binary.symbol_at(*linked),
            None if privilege == Privilege::User => None,
            None => self.files.kernel_symbols().find(address),
        };
        let mut source = match &binary {
            Some((binary, linked)) if self.lines || self.inline => binary.source_at(*linked),
            _ => Vec::new(),
        };
        let outermost = source.pop();
        let symbol = symbol
            .or(outermost.as_ref().and_then(|frame| Some(frame.name.as_ref()?.as_bytes())))
            .map(Vec::from);
        let function = match (symbol, own_module.and(mapping)) {
            (Some(symbol), _) => self.function(module, symbol),
            (None, Some(mapping)) => {
                let offset =
                    (address - mapping.start).wrapping_add(mapping.file_offset.unwrap_or(0));
                let file = short_module(&self.modules[module]).trim_matches(['[', ']']);
                self.unnamed(module, format!("[{file}+{offset:#x}]"))
            }
            (None, None) => self.unnamed(module, format!("{address:#x}")),
        };

        let first = self.frames.len();
        for inlined in source.iter().filter(|_| self.inline).collect::<Vec<_>>() {
            let function =
                self.function(module, inlined.name.as_deref().unwrap_or("[inlined]").into());
            self.push_frame(function, Some(inlined));
        }
        self.push_frame(function, outermost.as_ref());
        Place { address, binary, function, frames: first..self.frames.len() }
    }

    fn push_frame(&mut self, function: usize, source: Option<&binary::SourceFrame>) {
        let source = source.and_then(|frame| {
            Some((self.source_files.insert_full(clean(frame.file.as_ref()?)).0, frame.line))
        });
        self.frames.push(Frame { function, source });
    }

    fn function(&mut self, module: usize, symbol: Vec<u8>) -> usize {
        let functions = &mut self.functions;
        *self.known_symbols.entry((module, symbol)).or_insert_with_key(|(_, symbol)| {
            let name = clean(&*addr2line::demangle_auto(String::from_utf8_lossy(symbol), None));
            functions.insert_full(Function { name, module, named: true }).0
        })
    }

    fn unnamed(&mut self, module: usize, name: String) -> usize {
        self.functions.insert_full(Function { name, module, named: false }).0
    }
}

/// A module's file name, without its folder.
pub fn short_module(module: &str) -> &str {
    module.rsplit('/').next().unwrap_or(module)
}
