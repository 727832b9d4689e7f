//! Opens any kind of input as a series of records.

mod detect;
mod memory;
pub mod runs;
pub mod scanner;
mod stream;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use perfmon_core::record::Record;

use crate::Error;
use crate::description::Description;
use crate::fuchsia::{IdScheme, Session};
use crate::text::clean;

pub type Sink<'a> = &'a mut dyn FnMut(&Record<'_>) -> Result<()>;

/// Every input is read twice, so that names and mappings are known, in time order, before the
/// first sample, and memory never has to hold the samples.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Description,
    Data,
}

pub trait Source {
    /// Passes on at least the records of `pass`. The data pass reports all damage.
    fn read(&mut self, pass: Pass, sink: Sink<'_>) -> Result<Damage>;

    /// The input as Fuchsia stored it, if it is Fuchsia's.
    fn as_fuchsia(&self) -> Option<&Session> {
        None
    }
}

/// What an input leaves open.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct Choices {
    /// Which run of a log, or iteration of a Fuchsia session, to read, from 1 [default: a log's
    /// last run, and all iterations]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub run: Option<u32>,
    /// The .cpspec that a Fuchsia trace was collected with, for its rates
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// How a Fuchsia trace numbers its events, where its ids do not settle that
    #[arg(long, value_name = "SCHEME")]
    pub event_ids: Option<IdScheme>,
}

/// What could not be read of a trace. Its text says what, and how much.
#[derive(Clone, Debug, Default)]
pub struct Damage {
    findings: Vec<String>,
    more: u64,
    pub(crate) missing_samples: u64,
}

impl Damage {
    const MAX_FINDINGS: usize = 5;

    pub(crate) fn add(&mut self, finding: impl fmt::Display) {
        if self.findings.len() < Self::MAX_FINDINGS {
            self.findings.push(clean(finding.to_string()));
        } else {
            self.more += 1;
        }
    }

    pub(crate) fn if_any(self) -> Option<Self> {
        (!self.findings.is_empty()).then_some(self)
    }

    /// How many samples are known to have been in the damaged parts. The end of a trace that is
    /// cut short may have held more.
    pub fn missing_samples(&self) -> u64 {
        self.missing_samples
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.findings.join("; "))?;
        if self.more != 0 { write!(f, "; and {} more", self.more) } else { Ok(()) }
    }
}

/// A trace of any kind that `perfmon report` reads.
pub struct Trace {
    source: Box<dyn Source>,
    name: String,
    /// What the user should know about how the input was read.
    pub(crate) notices: Vec<String>,
}

impl Trace {
    /// Opens `path`, whose kind is recognised by its content. `-` is standard input. Of a log
    /// with several runs, the last is read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path.as_ref(), &Choices::default()).map_err(Error::new)
    }

    /// Passes on the description and then the data, and returns what could not be read, if
    /// anything. Each CPU's data comes in time order.
    pub fn for_each(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<Option<Damage>, Error> {
        let read = self.read_all(&mut |record| {
            each(record);
            Ok(())
        });
        read.map_err(Error::new)
    }

    pub(crate) fn open_with(path: &Path, choices: &Choices) -> Result<Self> {
        let name = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let mut notices = Vec::new();
        let source = detect::open(path, choices, &mut notices).context(name.clone())?;
        Ok(Self { source, name, notices })
    }

    pub(crate) fn as_fuchsia(&self) -> Option<&Session> {
        self.source.as_fuchsia()
    }

    pub(crate) fn read_all(&mut self, sink: Sink<'_>) -> Result<Option<Damage>> {
        self.read(Pass::Description, sink)?;
        self.read(Pass::Data, sink)
    }

    pub(crate) fn read(&mut self, pass: Pass, sink: Sink<'_>) -> Result<Option<Damage>> {
        let wanted = pass == Pass::Description;
        let damage = self.source.read(pass, &mut |record| {
            if record.data.is_description() == wanted { sink(record) } else { Ok(()) }
        });
        Ok(damage?.if_any())
    }

    pub(crate) fn description(&mut self) -> Result<Description> {
        let mut builder = crate::description::Builder::default();
        self.read(Pass::Description, &mut |record| {
            builder.add(record);
            Ok(())
        })?;
        Ok(builder.finish())
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Trace").field(&self.name).finish()
    }
}

/// Opens a file that a trace names. It is never a pipe or device, which could block for ever.
pub fn open_regular(path: &Path) -> Result<std::fs::File> {
    anyhow::ensure!(path.metadata()?.is_file(), "it is not a regular file");
    Ok(std::fs::File::open(path)?)
}

/// Maps `file`, so that only the pages that are used get read.
#[allow(unsafe_code)]
pub fn map(file: &std::fs::File) -> Result<memmap2::Mmap> {
    // SAFETY: as for every reader of programs and dumps, the file is trusted not to change in
    // place while it is read. Linkers replace their output, which leaves a mapping as it is.
    Ok(unsafe { memmap2::Mmap::map(file) }?)
}

/// All of `file`, unless that is more than `limit` bytes.
pub fn read_limited(mut file: &std::fs::File, limit: u64) -> Result<Vec<u8>> {
    use std::io::{Read, Seek};
    let size = indicatif::HumanBytes;
    anyhow::ensure!(file.metadata()?.len() <= limit, "it is over the limit of {}", size(limit));
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// `file` from its start, as UTF-8 if a byte order mark says that it is other text.
pub fn decoded(mut file: &std::fs::File) -> Result<impl std::io::Read> {
    std::io::Seek::rewind(&mut file)?;
    Ok(encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file))
}
