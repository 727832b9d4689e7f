//! `.cpspec` files, which hold the rates that Fuchsia's buffers lack.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use perfmon_core::record::Arch;
use perfmon_core::{EventId, Flags};
use serde::{Deserialize, Serialize};

use super::events::{self, GROUPS, MODEL};
use crate::os::files::decoded;
use crate::os::inputs::{open_regular, reopenable};

/// The name of a spec that perfmon wrote. Its model events are numbered in order, from 1.
pub const EXPORTED: &str = "perfmon-export";
const MAX_BYTES: u64 = 1 << 20;

pub const FLAG_NAMES: [(&str, Flags); 5] = [
    ("os", Flags::OS),
    ("user", Flags::USER),
    ("pc", Flags::PC),
    ("timebase", Flags::TIMEBASE),
    ("last_branch", Flags::LAST_BRANCH),
];

#[derive(Deserialize, Serialize)]
pub struct Spec {
    #[serde(default)]
    pub config_name: String,
    pub events: Vec<SpecEvent>,
}

#[derive(Deserialize, Serialize)]
pub struct SpecEvent {
    pub group_name: String,
    pub event_name: String,
    #[serde(default)]
    pub rate: u64,
    #[serde(default)]
    pub flags: Vec<String>,
}

/// A spec's event as a trace describes it. Fuchsia's model events have numbers that we lack.
pub struct Configured {
    pub id: Option<EventId>,
    pub name: String,
    pub rate: u64,
    pub flags: Flags,
}

fn parse(text: &[u8]) -> serde_json::Result<Spec> {
    serde_json::from_reader(json_comments::StripComments::new(text))
}

pub fn is_spec(head: &[u8]) -> bool {
    parse(head).is_ok()
}

impl Spec {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let (file, mut text) = (open_regular(&reopenable(path)?)?, Vec::new());
            ensure!(file.metadata()?.len() <= MAX_BYTES, "it is over the limit of 1 MiB");
            decoded(&file)?.take(MAX_BYTES).read_to_end(&mut text)?;
            let spec = parse(&text)?;
            ensure!(!spec.events.is_empty(), "it has no events");
            Ok(spec)
        };
        read().with_context(|| format!("cannot read the spec {}", path.display()))
    }

    /// Until 2019 a flag marked each follower, and the first event was the timebase.
    pub fn has_old_flags(&self) -> bool {
        self.events
            .iter()
            .flat_map(|event| &event.flags)
            .any(|flag| flag.eq_ignore_ascii_case("timebase0"))
    }

    pub fn configured(&self, arch: Arch) -> Result<Vec<Configured>> {
        let mut model_number = 0;
        let mut configured = Vec::new();
        for SpecEvent { group_name, event_name, rate, flags: flag_names } in &self.events {
            let Some(group) =
                GROUPS.iter().position(|group| group.eq_ignore_ascii_case(group_name))
            else {
                bail!("the spec has an unknown event group `{group_name}`");
            };
            let mut flags = Flags::empty();
            for name in flag_names.iter().filter(|name| !name.eq_ignore_ascii_case("timebase0")) {
                let known = FLAG_NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
                flags |= known.with_context(|| format!("the spec has an unknown flag `{name}`"))?.1;
            }
            flags.set(
                Flags::TIMEBASE,
                flags.contains(Flags::TIMEBASE) || configured.is_empty() && self.has_old_flags(),
            );
            let mut id = events::id_in_spec(arch, group as u16, event_name);
            if group as u16 == MODEL && self.config_name == EXPORTED {
                model_number += 1;
                id = Some(events::id(MODEL, model_number & 0x7ff));
            }
            configured.push(Configured { id, name: event_name.clone(), rate: *rate, flags });
        }
        Ok(configured)
    }
}
