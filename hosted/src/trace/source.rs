//! What the reader of every format offers.

use std::any::Any;

use anyhow::Result;
use perfmon_core::record::Record;

use super::Damage;

pub type Sink<'a> = &'a mut dyn FnMut(&Record<'_>) -> Result<()>;

/// Every input is read at least twice, so that names and mappings are known, in time order, before the
/// first sample, and memory never has to hold the samples.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Description,
    Data,
}

pub trait Source: Any {
    /// Passes on at least the records of `pass`. The data pass reports all damage.
    fn read(&mut self, pass: Pass, sink: Sink<'_>) -> Result<Damage>;
}
