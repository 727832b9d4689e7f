//! An open trace, which the library offers and every command reads.

use std::any::Any;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use perfmon_core::record::Record;

use super::{Choices, detect};
use crate::error::Error;
#[cfg(feature = "cli")]
use crate::trace::description::{Builder, Description};
use crate::trace::{Damage, Pass, Sink, Source};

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

    /// The reader of the trace's format, if that is an `S`.
    pub(crate) fn source<S: Source>(&self) -> Option<&S> {
        (&*self.source as &dyn Any).downcast_ref()
    }

    pub(crate) fn source_mut<S: Source>(&mut self) -> Option<&mut S> {
        (&mut *self.source as &mut dyn Any).downcast_mut()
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

    #[cfg(feature = "cli")]
    pub(crate) fn description(&mut self) -> Result<Description> {
        let mut builder = Builder::default();
        self.read(Pass::Description, &mut |record| {
            builder.add(record);
            Ok(())
        })?;
        if builder.needs_gaps() {
            let damage = self.read(Pass::Data, &mut |record| {
                builder.gaps.add(record);
                Ok(())
            })?;
            damage.inspect(|_| builder.gaps.add_damage());
        }
        Ok(builder.finish())
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Trace").field(&self.name).finish()
    }
}
