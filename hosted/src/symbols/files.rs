//! Decides which ELF file, if any, names each part of the address space.

use std::cell::OnceCell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashMap;

use super::binary::Binary;
use super::kallsyms::KernelSymbols;
use crate::formats::perf::LINUX_KERNEL;
use crate::formats::{build_id, kallsyms};
use crate::os::files::{decoded, path_of};
use crate::text::clean;
use crate::trace::description::{Description, Mapping};

const MAX_KALLSYMS: u64 = 256 << 20;

#[derive(Clone, Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Symbols")]
pub struct Options {
    /// A program, library or kernel to take names from; may be repeated. Each is matched to an
    /// image of the trace by build id or file name, and the first that matches none is the kernel
    #[arg(long, value_name = "FILE")]
    pub elf: Vec<PathBuf>,
    /// How far above its link addresses the kernel ran [default: what the trace says]
    #[arg(
        long,
        value_name = "BYTES",
        value_parser = crate::text::values::offset,
        allow_hyphen_values = true,
    )]
    pub load_bias: Option<u64>,
    /// A copy of /proc/kallsyms, or a System.map, to name kernel addresses with
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
    /// A folder of separate debug files, beside /usr/lib/debug; may be repeated
    #[arg(long, value_name = "FOLDER")]
    pub debug_dir: Vec<PathBuf>,
    /// Use a file even if its build id is not the one in the trace
    #[arg(long)]
    pub ignore_build_id: bool,
    /// Show inlined functions as frames of their own. Needs debug information
    #[arg(long)]
    pub inline: bool,
}

/// What can be wrong with a file, the gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    WrongBuild,
    Stripped,
    Unreadable,
}

pub struct Files<'a> {
    description: &'a Description,
    debug_folders: Vec<PathBuf>,
    ignore_build_id: bool,
    given: Vec<Rc<Binary>>,
    /// With its load bias.
    pub kernel: Option<(Rc<Binary>, u64)>,
    kernel_symbols: OnceCell<KernelSymbols>,
    /// Given files that the trace does not mention: user programs at their link addresses.
    pub unplaced: Vec<Rc<Binary>>,
    of_images: HashMap<usize, Option<Rc<Binary>>>,
    pub notices: Vec<(Notice, String)>,
}

fn has_name_of(binary: &Binary, image: &[u8]) -> bool {
    let image = image.strip_suffix(b" (deleted)").unwrap_or(image);
    binary.path.file_name() == path_of(image).file_name()
}

impl<'a> Files<'a> {
    pub fn new(description: &'a Description, options: &Options) -> Result<Self> {
        let debug_folders = [&options.debug_dir[..], &["/usr/lib/debug".into()]].concat();
        let open = |path: &PathBuf| {
            Binary::open(path, &debug_folders)
                .map(Rc::new)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let given = options.elf.iter().map(open).collect::<Result<Vec<_>>>()?;
        if let Some(foreign) = given.iter().find(|binary| !binary.may_be_for(description.arch)) {
            let (path, arch) = (foreign.path.display(), description.arch.name());
            bail!("{path} is for another architecture than the trace, which is of {arch}");
        }
        let given_symbols = options.kallsyms.as_deref().map(read_kallsyms).transpose()?;
        let images = &description.spaces.files;
        let is_image = |binary: &Binary| {
            let same_build = |id: &[u8]| !id.is_empty() && id == binary.build_id;
            images.iter().any(|image| {
                !image.name.starts_with(LINUX_KERNEL)
                    && (same_build(&image.build_id) || has_name_of(binary, &image.name))
            })
        };
        let mut files = Self {
            description,
            debug_folders,
            ignore_build_id: options.ignore_build_id,
            unplaced: given.iter().filter(|binary| !is_image(binary)).cloned().collect(),
            notices: (given.iter().filter(|binary| !binary.has_symbols()))
                .map(|binary| format!("{} has no symbols; is it stripped?", binary.path.display()))
                .map(|text| (Notice::Stripped, text))
                .collect(),
            given,
            kernel: None,
            kernel_symbols: given_symbols.map_or_else(OnceCell::new, OnceCell::from),
            of_images: HashMap::new(),
        };
        files.choose_kernel(options.load_bias);
        Ok(files)
    }

    fn choose_kernel(&mut self, load_bias: Option<u64>) {
        let Description { kernel_build_id, spaces, .. } = self.description;
        let by_build_id = self
            .given
            .iter()
            .find(|binary| !kernel_build_id.is_empty() && binary.build_id == kernel_build_id);
        // On Linux, a file that the trace does not mention is the kernel only if it looks like one.
        let fits = |binary: &&Rc<Binary>| {
            !self.description.is_from_linux() || binary.address_of_symbol(b"_stext").is_some()
        };
        let Some(binary) = by_build_id.or(self.unplaced.iter().find(fits)).cloned() else { return };
        self.unplaced.retain(|other| !Rc::ptr_eq(other, &binary));
        let from_linux = || {
            spaces.kernel_mappings().find_map(|mapping| {
                let symbol = spaces.files[mapping.file].name.strip_prefix(LINUX_KERNEL)?;
                Some(mapping.file_offset?.wrapping_sub(binary.address_of_symbol(symbol)?))
            })
        };
        let bias = load_bias.or_else(from_linux).unwrap_or(self.description.kernel_bias);
        self.kernel = self.is_same_build(&binary, kernel_build_id).then_some((binary, bias));
    }

    fn is_same_build(&mut self, binary: &Binary, recorded: &[u8]) -> bool {
        // Old perf pads an id to 20 bytes.
        let padded =
            |rest: &[u8]| !binary.build_id.is_empty() && rest.iter().all(|byte| *byte == 0);
        if recorded.is_empty() || recorded.strip_prefix(binary.build_id).is_some_and(padded) {
            return true;
        }
        let found =
            if binary.build_id.is_empty() { "none".into() } else { hex::encode(binary.build_id) };
        let consequence = if self.ignore_build_id {
            "its names may be wrong"
        } else {
            "it is not used (--ignore-build-id uses it)"
        };
        let text = format!(
            "{} is not the build that was profiled: its build id is {found} and the trace has {}, \
             so {consequence}",
            binary.path.display(),
            hex::encode(recorded),
        );
        self.notices.push((Notice::WrongBuild, text));
        self.ignore_build_id
    }

    /// Found only when they are needed, because Linux takes long to list its own.
    pub fn kernel_symbols(&self) -> &KernelSymbols {
        self.kernel_symbols.get_or_init(|| {
            let own = &self.description.kernel_symbols;
            let running = own.is_empty().then(|| of_running_kernel(self.description));
            running.flatten().unwrap_or_else(|| KernelSymbols::new(own.clone()))
        })
    }

    /// The file behind `mapping`: one that was given or, for Linux, the one at the trace's path.
    pub fn of(&mut self, mapping: &Mapping) -> Option<Rc<Binary>> {
        if let Some(known) = self.of_images.get(&mapping.file) {
            return known.clone();
        }
        let image = &self.description.spaces.files[mapping.file];
        let same_build = self
            .given
            .iter()
            .find(|binary| !image.build_id.is_empty() && binary.build_id == image.build_id);
        let mut found = same_build
            .or(self.given.iter().find(|binary| has_name_of(binary, &image.name)))
            .cloned();
        if found.is_none()
            && self.description.is_from_linux()
            && image.name.starts_with(b"/")
            && !image.name.starts_with(b"//")
        {
            match Binary::open(path_of(&image.name), &self.debug_folders) {
                // A file here of another architecture only shares its path with the traced one.
                Ok(binary) => {
                    found = binary.may_be_for(self.description.arch).then(|| Rc::new(binary))
                }
                Err(error) => self.notices.push((
                    Notice::Unreadable,
                    format!("no names for {}: {error}; give it with --elf", clean(&image.name)),
                )),
            }
        }
        let found = found.filter(|binary| self.is_same_build(binary, &image.build_id));
        self.of_images.insert(mapping.file, found.clone());
        found
    }
}

/// A perf.data holds no symbols. If it is of the kernel that runs here, that can say them.
fn of_running_kernel(description: &Description) -> Option<KernelSymbols> {
    let spaces = &description.spaces;
    let (anchor, recorded) = (spaces.kernel_mappings()).find_map(|mapping| {
        Some((spaces.files[mapping.file].name.strip_prefix(LINUX_KERNEL)?, mapping.file_offset?))
    })?;
    build_id::of_running_kernel().filter(|running| *running == description.kernel_build_id)?;
    let text = std::fs::read("/proc/kallsyms").ok()?;
    // It may lie elsewhere since a reboot.
    let (now, ..) = kallsyms::parse(&text).find(|(.., name)| *name == anchor)?;
    Some(KernelSymbols::from_text(&text, recorded.wrapping_sub(now)))
}

fn read_kallsyms(path: &Path) -> Result<KernelSymbols> {
    let read = || {
        let mut text = Vec::new();
        decoded(&std::fs::File::open(path)?)?.take(MAX_KALLSYMS + 1).read_to_end(&mut text)?;
        ensure!(text.len() as u64 <= MAX_KALLSYMS, "it is over the limit of 256 MiB");
        let symbols = KernelSymbols::from_text(&text, 0);
        ensure!(
            !symbols.is_empty(),
            "it has no line `ADDRESS TYPE NAME` with an address; copy it as root"
        );
        Ok(symbols)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
