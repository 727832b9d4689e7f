//! Tells whether a sample was taken inside a span of some name.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use hashbrown::HashMap;

use super::latency::{Latency, Owner, span_name};
use crate::trace::description::Description;

/// Whether `wanted`, which is `NAME` or `NAME:NUMBER`, means this span.
pub fn is_called(wanted: &str, label: u32, number: u32, description: &Description) -> bool {
    [description.label(label), span_name(label, number, description)]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(wanted))
}

/// For each owner, the outermost of the chosen spans, in order.
pub struct Inside(HashMap<Owner, Vec<(u64, u64)>>);

impl Inside {
    pub fn new(latency: &Latency, wanted: &str, description: &Description) -> Result<Self> {
        let kinds: BTreeSet<_> =
            latency.spans.iter().map(|span| (span.label, span.number)).collect();
        let chosen: BTreeSet<_> = kinds
            .iter()
            .filter(|(label, number)| is_called(wanted, *label, *number, description))
            .collect();
        let names: BTreeSet<_> = kinds.iter().map(|(label, _)| description.label(*label)).collect();
        ensure!(
            !names.is_empty(),
            "the trace has no whole span; a kernel marks them with begin_span and end_span"
        );
        ensure!(
            !chosen.is_empty(),
            "the trace has no whole span `{wanted}`; it has {}",
            Vec::from_iter(names).join(", ")
        );
        let mut times = HashMap::<_, Vec<(u64, u64)>>::new();
        // An owner's spans come in the order of their ends, so each follows those inside it.
        for span in latency.spans.iter().filter(|span| chosen.contains(&(span.label, span.number)))
        {
            let outermost = times.entry(span.owner).or_default();
            outermost.truncate(outermost.partition_point(|(start, _)| *start < span.start));
            outermost.push((span.start, span.end));
        }
        Ok(Self(times))
    }

    pub fn holds(&self, owner: Owner, time: u64) -> bool {
        let times = self.0.get(&owner).map_or(&[][..], Vec::as_slice);
        times
            .get(times.partition_point(|(_, end)| *end < time))
            .is_some_and(|(start, _)| *start <= time)
    }
}
