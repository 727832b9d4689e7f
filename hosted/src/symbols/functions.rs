//! The functions that addresses have been found in. A function is its address, and not its name.

use std::ops::Index;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::text::clean;

/// What a table of symbols says of an address.
#[derive(Default)]
pub struct Symbol<'a> {
    /// The first address, as the file is linked.
    pub start: Option<u64>,
    /// As they are stored. There are several where the linker has folded functions into one.
    pub names: Vec<&'a [u8]>,
    /// The source file of a local symbol.
    pub file: Option<&'a [u8]>,
}

impl<'a> Symbol<'a> {
    /// One that is known by its name alone, as an inlined function is.
    pub fn called(name: &'a [u8]) -> Self {
        Self { names: vec![name], ..Self::default() }
    }
}

pub struct Function {
    /// An address with no symbol gets a name that starts with `0x` or `[`.
    pub name: String,
    /// An index into the symbolizer's modules.
    pub module: usize,
    pub named: bool,
    pub start: Option<u64>,
    pub file: Option<String>,
    /// The stored names of all that share its code, if several functions do.
    pub shared_by: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct FunctionTable {
    all: Vec<Function>,
    /// By module, start and first stored name, so that each is demangled once.
    by_symbol: HashMap<(usize, Option<u64>, Vec<u8>, usize), usize>,
    by_name: HashMap<(usize, String), SmallVec<[usize; 2]>>,
}

pub fn demangled(stored: &[u8]) -> String {
    clean(&*addr2line::demangle_auto(String::from_utf8_lossy(stored), None))
}

/// One name for all the functions at an address, which says that they are several.
fn joined(stored: &[&[u8]]) -> (String, bool) {
    let mut names: Vec<_> = stored.iter().map(|name| demangled(name)).collect();
    names.sort();
    names.dedup();
    match &names[..] {
        [] | [_] => (names.concat(), false),
        [one, other] => (format!("{one} or {other}"), true),
        [first, rest @ ..] => (format!("{first} or {} others", rest.len()), true),
    }
}

impl FunctionTable {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Function> {
        self.all.iter()
    }

    pub fn named(&mut self, module: usize, symbol: &Symbol<'_>) -> usize {
        let key = (module, symbol.start, symbol.names[0].to_vec(), symbol.names.len());
        if let Some(known) = self.by_symbol.get(&key) {
            return *known;
        }
        let (name, is_shared) = joined(&symbol.names);
        let shared_by =
            symbol.names.iter().filter(|_| is_shared).map(|name| name.to_vec()).collect();
        // Rust's units of compilation have names that mean nothing to anybody.
        let (start, file) =
            (symbol.start, symbol.file.map(clean).filter(|it| !it.contains("-cgu.")));
        let index = self.add(Function { name, module, named: true, start, file, shared_by });
        self.by_symbol.insert(key, index);
        index
    }

    pub fn unnamed(&mut self, module: usize, name: String) -> usize {
        self.add(Function {
            name,
            module,
            named: false,
            start: None,
            file: None,
            shared_by: Vec::new(),
        })
    }

    /// A function with no address, as one that is inlined, is the first of its name.
    fn add(&mut self, new: Function) -> usize {
        let namesakes = self.by_name.entry((new.module, new.name.clone())).or_default();
        match namesakes.first().copied() {
            Some(first) if new.start.is_none() => first,
            Some(first) if self.all[first].start.is_none() => {
                self.all[first] = new;
                first
            }
            _ => {
                namesakes.push(self.all.len());
                self.all.push(new);
                self.all.len() - 1
            }
        }
    }

    /// What tells a function from the others of its name and module, if any have been found.
    pub fn qualifier(&self, index: usize) -> Option<String> {
        let function = &self.all[index];
        let namesakes = self.by_name.get(&(function.module, function.name.clone()))?;
        let start = function.start.filter(|_| namesakes.len() > 1)?;
        let in_same_file = namesakes.iter().filter(|other| self.all[**other].file == function.file);
        let is_telling = |_: &String| in_same_file.take(2).count() == 1;
        Some(function.file.clone().filter(is_telling).unwrap_or_else(|| format!("{start:#x}")))
    }

    /// Its whole name, which no other function of its module has.
    pub fn unique_name(&self, index: usize) -> String {
        let name = &self.all[index].name;
        self.qualifier(index)
            .map_or_else(|| name.clone(), |qualifier| format!("{name} ({qualifier})"))
    }
}

impl Index<usize> for FunctionTable {
    type Output = Function;

    fn index(&self, index: usize) -> &Function {
        &self.all[index]
    }
}
