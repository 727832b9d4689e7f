//! Finds the ELF files that a guest may run.

use std::collections::VecDeque;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use hashbrown::{HashMap, HashSet};
use perfmon_core::record::Arch;
use perfmon_count::Trust;

use super::binary::Binary;
use crate::os::files::folder_of;
use crate::os::inputs::open_candidate;

/// The limits of the search below the working directory. Those of a given folder are ten times these.
pub const MAX_ENTRIES: usize = 50_000;
const MAX_DEPTH: usize = 8;
const MAX_CODE_BYTES: usize = 256 << 20;

/// Most of a build's files end in one of these.
const NEVER_RUN: &str =
    "S a c cc cmd cpp d h hpp json md o py rlib rmeta rs rst s toml txt yaml zig";

pub struct Candidate {
    pub binary: Rc<Binary>,
    pub trust: Trust,
}

/// Where to look.
#[derive(Default)]
pub struct Places {
    /// The files and folders of `--elf`.
    pub given: Vec<PathBuf>,
    /// What QEMU loads into memory.
    pub booted: Vec<PathBuf>,
    /// Any file that QEMU reads. An ELF file may lie beside it.
    pub read: Vec<PathBuf>,
    /// To search below.
    pub directories: Vec<PathBuf>,
    /// It places the first given file or else the last booted one, whatever its bytes are.
    pub load_bias: Option<u64>,
    pub debug_folders: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Found {
    pub candidates: Vec<Candidate>,
    /// A folder whose search has come to a limit.
    pub unfinished: Option<PathBuf>,
}

struct Search<'a> {
    arch: Arch,
    debug_folders: &'a [PathBuf],
    seen: HashSet<PathBuf>,
    found: Found,
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    // To read from a pipe would take QEMU's bytes.
    open_candidate(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == *b"\x7fELF"
}

fn code_bytes(binary: &Binary) -> usize {
    binary.code_pieces().map(|(_, bytes)| bytes.len()).sum()
}

impl Places {
    pub fn search(&self, arch: Arch) -> Result<Found> {
        let (debug_folders, (seen, found)) = (&self.debug_folders, Default::default());
        let mut search = Search { arch, debug_folders, seen, found };
        let (folders, files): (Vec<_>, Vec<_>) = self.given.iter().partition(|path| path.is_dir());
        for path in files {
            let binary = Binary::open(path, debug_folders);
            let binary = binary.with_context(|| format!("cannot read {}", path.display()))?;
            let (path, name) = (path.display(), arch.name());
            ensure!(binary.may_be_for(arch), "the guest is of {name}, and {path} is not");
            search.add(binary, Trust::Given);
        }
        for path in self.booted.iter().rev() {
            search.open(path).into_iter().for_each(|binary| search.add(binary, Trust::Booted));
        }
        if let Some(bias) = self.load_bias {
            let first = search.found.candidates.first_mut();
            first.context("--load-bias needs the kernel's file, so give --elf")?.trust =
                Trust::Forced(bias);
        }
        folders.into_iter().for_each(|folder| search.below(folder, Trust::Given, MAX_DEPTH));
        self.directories.iter().for_each(|folder| search.below(folder, Trust::Found, MAX_DEPTH));
        self.read.iter().for_each(|file| search.below(folder_of(file), Trust::Found, 0));
        let mut found = search.found;
        join_debug_files(&mut found.candidates);
        found.candidates = without_copies(found.candidates);
        Ok(found)
    }
}

impl Search<'_> {
    fn open(&self, path: &Path) -> Option<Binary> {
        let binary = is_elf(path).then(|| Binary::open(path, self.debug_folders).ok())??;
        binary.may_be_for(self.arch).then_some(binary)
    }

    fn add(&mut self, binary: Binary, trust: Trust) {
        self.seen.extend(binary.path.canonicalize());
        self.found.candidates.push(Candidate { binary: binary.into(), trust });
    }

    /// The nearest files come first. Links to folders are not followed.
    fn below(&mut self, top: &Path, trust: Trust, depth: usize) {
        let scale = if trust == Trust::Given { 10 } else { 1 };
        let (mut entries, mut code) = (0, 0);
        let mut folders = VecDeque::from_iter(top.canonicalize().map(|top| (top, depth)));
        while let Some((folder, depth)) = folders.pop_front() {
            let all = folder.read_dir().into_iter().flatten().flatten();
            let mut all: Vec<_> = all.take(scale * MAX_ENTRIES + 1).collect();
            all.sort_by_cached_key(|entry| entry.file_name());
            for entry in all {
                entries += 1;
                if entries > scale * MAX_ENTRIES || code > scale * MAX_CODE_BYTES {
                    self.found.unfinished = Some(top.into());
                    return;
                }
                let (path, name) = (entry.path(), entry.file_name());
                if name.as_encoded_bytes().starts_with(b".") || name == "incremental" {
                    continue;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.extend(depth.checked_sub(1).map(|depth| (path, depth)));
                } else if let Some(binary) = self.if_it_may_run(&path, trust) {
                    code += code_bytes(&binary);
                    self.add(binary, trust);
                }
            }
        }
    }

    fn if_it_may_run(&self, path: &Path, trust: Trust) -> Option<Binary> {
        let ending = path.extension().unwrap_or_default();
        let is_new = || path.canonicalize().is_ok_and(|path| !self.seen.contains(&path));
        let may_be = NEVER_RUN.split(' ').all(|it| it != ending) && path.is_file() && is_new();
        let binary = may_be.then(|| self.open(path))??;
        // A build's folder also holds object files, and the tools of this machine.
        let is_object = binary.is_relocatable() && ending != "ko";
        let is_tool = trust == Trust::Found && binary.is_for_this_machine();
        (!is_object && !is_tool).then_some(binary)
    }
}

/// A debug file that has no program stays only if the user has named it.
fn join_debug_files(all: &mut Vec<Candidate>) {
    let (debug_files, programs): (Vec<_>, Vec<_>) =
        all.drain(..).partition(|it| code_bytes(&it.binary) == 0);
    *all = programs;
    let mut by_build_id = HashMap::<_, Vec<_>>::new();
    for (index, program) in all.iter().enumerate() {
        by_build_id.entry(program.binary.build_id).or_default().push(index);
    }
    for debug in debug_files {
        let mut is_joined = false;
        for index in by_build_id.get(debug.binary.build_id).into_iter().flatten() {
            let program = &mut all[*index];
            if let Some(joined) = debug.binary.with_program(&program.binary.path) {
                (program.binary, program.trust) = (joined.into(), program.trust.max(debug.trust));
                is_joined = true;
            }
        }
        all.extend((!is_joined && debug.trust >= Trust::Given).then_some(debug));
    }
    all.retain(|it| it.trust >= Trust::Given || it.binary.has_symbols());
}

/// Of the copies of one build, the one that names most stays.
fn without_copies(all: Vec<Candidate>) -> Vec<Candidate> {
    let (mut kept, mut by_size) = (Vec::<Candidate>::new(), HashMap::<_, Vec<usize>>::new());
    let worth = |binary: &Binary| (binary.richness(), !binary.is_converted());
    for new in all {
        let alike = by_size.entry(code_bytes(&new.binary)).or_default();
        match alike.iter().find(|index| kept[**index].binary.is_copy_of(&new.binary)) {
            Some(index) => {
                let old = &mut kept[*index];
                old.trust = old.trust.max(new.trust);
                if worth(&new.binary) > worth(&old.binary) {
                    old.binary = new.binary;
                }
            }
            None => {
                alike.push(kept.len());
                kept.push(new);
            }
        }
    }
    kept
}
