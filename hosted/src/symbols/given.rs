//! The files that `--elf` gives, and which image each is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use hashbrown::HashMap;
use perfmon_core::record::Arch;

use super::binary::Binary;
use super::elf::ElfFile;
use crate::os::files::path_of;
use crate::os::inputs::reopenable;
use crate::trace::description::MappedFile;

/// How a file was given.
#[derive(PartialEq, Eq)]
pub enum How {
    Alone,
    /// As `IMAGE=FILE`.
    AsImage(Vec<u8>),
    InFolder(PathBuf),
    /// By the trace, as its kernel.
    Remembered,
}

pub struct GivenFile {
    pub binary: Rc<Binary>,
    pub how: How,
}

/// What a file and an image can have in common, the surest first.
#[derive(PartialEq, Eq, Hash)]
enum Clue {
    Said(Vec<u8>),
    BuildId(Vec<u8>),
    Name(Vec<u8>),
    /// The name without what a build adds: `_sh` and `sh.elf` are `sh`.
    Stem(Vec<u8>),
}

pub struct Given {
    /// Those in folders come after the others, and the remembered one last.
    pub files: Vec<GivenFile>,
    pub folders: Vec<PathBuf>,
    by_clue: HashMap<Clue, usize>,
}

fn file_name(path: &Path) -> &[u8] {
    path.file_name().map_or(&[], OsStr::as_bytes)
}

fn stem(name: &[u8]) -> Vec<u8> {
    let name = name.strip_suffix(b".debug").unwrap_or(name);
    let name = name.strip_suffix(b".elf").unwrap_or(name);
    name.strip_prefix(b"_").unwrap_or(name).into()
}

/// The image, if `argument` names one, and the path. A file whose own path has a `=` stays whole.
pub fn split_argument(argument: &Path) -> (Option<&[u8]>, &Path) {
    let bytes = argument.as_os_str().as_bytes();
    match memchr::memchr(b'=', bytes).filter(|_| !argument.exists()) {
        Some(at) => (Some(&bytes[..at]), path_of(&bytes[at + 1..])),
        None => (None, argument),
    }
}

struct Opened {
    path: PathBuf,
    file: ElfFile,
    debug_file: Option<ElfFile>,
    how: How,
}

/// The ELF files that the arguments give, and the folders among those.
fn open_all(arguments: &[PathBuf]) -> Result<(Vec<Opened>, Vec<PathBuf>)> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    let unreadable = |path: &Path| format!("cannot read {}", path.display());
    for (image, path) in arguments.iter().map(|argument| split_argument(argument)) {
        if image.is_none() && path.is_dir() {
            folders.push(path.to_path_buf());
            continue;
        }
        let file =
            reopenable(path).and_then(|it| ElfFile::open(&it)).with_context(|| unreadable(path))?;
        let how = image.map_or(How::Alone, |image| How::AsImage(image.into()));
        files.push(Opened { path: path.into(), file, debug_file: None, how });
    }
    for folder in &folders {
        let entries = folder.read_dir().with_context(|| unreadable(folder))?;
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        files.extend(paths.into_iter().filter_map(|path| {
            let (file, how) = (ElfFile::open(&path).ok()?, How::InFolder(folder.clone()));
            Some(Opened { path, file, debug_file: None, how })
        }));
    }
    Ok((files, folders))
}

/// Joins each separate debug file to its program, if that is given too.
fn with_debug_files(opened: Vec<Opened>) -> Vec<Opened> {
    let (debug_files, mut programs): (Vec<_>, Vec<_>) =
        opened.into_iter().partition(|it| it.file.is_debug_only);
    for debug in debug_files {
        match programs
            .iter_mut()
            .find(|it| !it.file.is_debug_only && it.file.has_debug_file(&debug.file))
        {
            Some(program) => program.debug_file = Some(debug.file),
            None => programs.push(debug),
        }
    }
    programs
}

/// The same for those that were given by themselves, where no build id or link tells their program.
fn join_unlinked_debug_files(files: &mut Vec<GivenFile>) {
    let is_single = |file: &GivenFile| matches!(file.how, How::Alone | How::Remembered);
    for index in (0..files.len()).rev() {
        let Some(debug) = files.get(index).filter(|file| file.how == How::Alone) else { continue };
        let mut programs = files.iter().enumerate().filter(|(_, file)| is_single(file));
        let joined =
            programs.find_map(|(at, it)| Some((at, debug.binary.with_program(&it.binary.path)?)));
        if let Some((program, joined)) = joined {
            files[program].binary = Rc::new(joined);
            files.remove(index);
        }
    }
}

impl Given {
    pub fn open(
        arguments: &[PathBuf],
        remembered: Option<Binary>,
        debug_folders: &[PathBuf],
        arch: Arch,
    ) -> Result<Self> {
        let (opened, folders) = open_all(arguments)?;
        let mut files = Vec::new();
        for Opened { path, file, debug_file, how } in with_debug_files(opened) {
            let binary = Binary::new(&path, file, debug_file, debug_folders);
            let is_in_folder = matches!(how, How::InFolder(_));
            // A build's folder also holds object files and the host's tools.
            if binary.may_be_for(arch) && !(is_in_folder && binary.is_relocatable()) {
                files.push(GivenFile { binary: Rc::new(binary), how });
            } else if !is_in_folder {
                let (path, arch) = (path.display(), arch.name());
                bail!("{path} is for another architecture than the trace, which is of {arch}");
            }
        }
        let remembered = remembered.filter(|binary| binary.may_be_for(arch));
        files.extend(remembered.map(|it| GivenFile { binary: Rc::new(it), how: How::Remembered }));
        join_unlinked_debug_files(&mut files);

        let mut by_clue = HashMap::new();
        for (index, GivenFile { binary, how }) in files.iter().enumerate() {
            let name = file_name(&binary.path);
            let mut clues = match how {
                How::AsImage(image) => vec![Clue::Said(image.clone())],
                How::Remembered => Vec::new(),
                _ => vec![Clue::Name(name.into()), Clue::Stem(stem(name))],
            };
            clues.push(Clue::BuildId(binary.identity().into()));
            for clue in clues {
                // Of two copies of a build, one may be stripped.
                let first = by_clue.entry(clue).or_insert(index);
                let other: &Binary = &files[*first].binary;
                let is_copy = other.identity() == binary.identity();
                if is_copy && other.richness() < binary.richness() {
                    *first = index;
                }
            }
        }
        Ok(Self { files, folders, by_clue })
    }

    pub fn with_build_id(&self, build_id: &[u8]) -> Option<usize> {
        self.by_clue.get(&Clue::BuildId(build_id.into())).copied()
    }

    /// The index of the file that `image` is.
    pub fn of_image(&self, image: &MappedFile) -> Option<usize> {
        let path = image.name.strip_suffix(b" (deleted)").unwrap_or(&image.name);
        let name = file_name(path_of(path));
        let clues = [
            Clue::Said(path.into()),
            Clue::Said(name.into()),
            Clue::BuildId(image.build_id.clone()),
            Clue::Name(name.into()),
            Clue::Stem(stem(name)),
        ];
        clues.iter().find_map(|clue| self.by_clue.get(clue)).copied()
    }
}
