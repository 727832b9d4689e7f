//! A tracepoint's `format` file, which says what its samples' payload holds.

use hashbrown::HashMap;
use serde_json::{Map, Value};

use super::attr::{Attr, pmu};
use super::fields::until_nul;
use crate::text::clean;

/// The key of the attribute that holds the format of the event `name`.
pub fn attribute_key(name: &str) -> String {
    format!("format:{name}")
}

/// The format files that a recording carries, by their tracepoint's id.
#[derive(Default)]
pub struct Formats(HashMap<u64, Vec<u8>>);

impl Formats {
    pub fn add(&mut self, text: &[u8]) {
        self.0.extend(Format::parse(text).id.map(|id| (id, text.into())));
    }

    pub fn of(&self, attr: &Attr) -> Option<&[u8]> {
        self.0.get(&attr.config).filter(|_| attr.pmu == pmu::TRACEPOINT).map(Vec::as_slice)
    }
}

struct Field {
    name: String,
    offset: usize,
    size: usize,
    signed: bool,
    text: bool,
    /// It holds the offset and length of its data.
    indirect: bool,
}

#[derive(Default)]
pub struct Format {
    pub name: String,
    pub id: Option<u64>,
    fields: Vec<Field>,
}

fn parse_field(line: &str) -> Option<Field> {
    let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
    let declaration = part("field:")?;
    Some(Field {
        name: clean(declaration.rsplit(' ').next()?.split('[').next()?),
        offset: part("offset:")?.parse().ok()?,
        size: part("size:")?.parse().ok()?,
        signed: part("signed:") == Some("1"),
        text: declaration.contains("char") && declaration.contains('['),
        indirect: declaration.starts_with("__data_loc"),
    })
}

impl Format {
    pub fn parse(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let fields =
            text.lines().filter_map(parse_field).filter(|field| !field.name.starts_with("common_"));
        Self {
            name: clean(value("name:").unwrap_or_default()),
            id: value("ID:").and_then(|id| id.parse().ok()),
            fields: fields.take(256).collect(),
        }
    }

    pub fn number(&self, name: &str, payload: &[u8]) -> Option<u64> {
        self.fields.iter().find(|field| field.name == name)?.value(payload)?.as_u64()
    }

    pub fn values(&self, payload: &[u8]) -> Map<String, Value> {
        self.fields
            .iter()
            .filter_map(|field| Some((field.name.clone(), field.value(payload)?)))
            .collect()
    }
}

impl Field {
    fn value(&self, payload: &[u8]) -> Option<Value> {
        let mut bytes = payload.get(self.offset..)?.get(..self.size)?;
        let number = |bytes: &[u8]| {
            bytes.iter().rev().fold(0_u64, |number, byte| number << 8 | u64::from(*byte))
        };
        if self.indirect {
            bytes = payload
                .get(number(bytes.get(..2)?) as usize..)?
                .get(..number(bytes.get(2..4)?) as usize)?;
        }
        Some(match bytes.len() {
            _ if self.text => clean(until_nul(bytes)).into(),
            len @ (1 | 2 | 4 | 8) if self.signed && !self.indirect => {
                ((number(bytes) << (64 - 8 * len)) as i64 >> (64 - 8 * len)).into()
            }
            1 | 2 | 4 | 8 if !self.indirect => number(bytes).into(),
            _ => hex::encode(bytes).into(),
        })
    }
}
