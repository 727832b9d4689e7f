//! The XML files of a capture, as far as they bear on its packets.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::os::files::read_limited;
use crate::os::inputs::open_regular;

const MAX_BYTES: u64 = 32 << 20;

/// Defines an element with these attributes and children, any of which may be missing.
macro_rules! element {
    ($name:ident $tag:literal { $($field:ident $key:literal: $type:ty,)* }) => {
        #[derive(Default, Deserialize, Serialize)]
        #[serde(default, rename = $tag)]
        pub struct $name {
            $(#[serde(rename = $key)] pub $field: $type,)*
        }
    };
}

element!(Captured "captured" {
    version "@version": u32,
    kind "@type": String,
    protocol "@protocol": u32,
    created "@created": u64,
    target "target": Target,
    counters "counters": Counters,
});
element!(Target "target" {
    name "@name": String,
    sample_rate "@sample_rate": u64,
    cores "@cores": u32,
    cpuid "@cpuid": String,
    local_capture "@local_capture": String,
});
element!(Counters "counters" { counters "counter": Vec<Counter>, });
element!(Counter "counter" { key "@key": String, name "@type": String, });
element!(Events "events" { categories "$value": Vec<Child>, });
element!(Category "category" { name "@name": String, events "event": Vec<Event>, });
element!(Event "event" {
    counter "@counter": String,
    title "@title": String,
    name "@name": String,
    class "@class": String,
    description "@description": String,
});
element!(Session "session" {
    version "@version": u32,
    buffer_mode "@buffer_mode": String,
    sample_rate "@sample_rate": String,
});

/// Categories come mixed with other elements.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Child {
    Category(Category),
    #[serde(other)]
    Other,
}

/// `None` if the folder has no such file.
pub fn read<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    let path = folder.join(name);
    let parse = || {
        anyhow::Ok(quick_xml::de::from_reader(
            &read_limited(&open_regular(&path)?, MAX_BYTES)?[..],
        )?)
    };
    path.exists().then(parse).transpose().with_context(|| format!("cannot read its {name}"))
}

pub fn write(root: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    writeln!(out, r#"<?xml version="1.0" encoding="utf-8"?>"#)?;
    Ok(writeln!(out, "{}", quick_xml::se::to_string(root)?)?)
}
