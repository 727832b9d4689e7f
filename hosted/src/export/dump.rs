//! Prints every record, one to a line.

use std::io::Write;

use anyhow::Result;
use perfmon_core::record::{Address, CutCause, Data, FieldValue, Privilege, Record, Sample, Stack};
use serde_json::{Map, Value, json};

use crate::formats::perf::tracepoint;
use crate::input::Trace;
use crate::symbols::INTERRUPT;
use crate::text::clean;
use crate::trace::Damage;
use crate::trace::counted::Run;
use crate::trace::description::Description;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// CPU, time, kind and `name=value` fields
    Text,
    /// One JSON object for each record; addresses are hexadecimal strings
    Jsonl,
    /// The exact text of Fuchsia's cpuperf_print
    Cpuperf,
}

/// Fields that hold an address, which a JSON number could not keep exactly.
const ADDRESSES: [&str; 7] =
    ["start", "link_address", "load_bias", "file_offset", "space", "parent_space", "len"];

pub fn dump(trace: &mut Trace, format: Format, out: &mut dyn Write) -> Result<Option<Damage>> {
    if let Format::Cpuperf = format {
        return super::cpuperf_text::print(trace, out);
    }
    let description = trace.description()?;
    trace.read_all(&mut |record| {
        let fields = fields(record, &description);
        if let Format::Jsonl = format {
            let mut object = Map::from_iter([
                ("type".into(), record.data.kind().into()),
                ("cpu".into(), record.cpu.into()),
                ("time".into(), record.time.into()),
            ]);
            object.extend(fields.into_iter().map(|(name, value)| (name.into(), value)));
            return Ok(writeln!(out, "{}", Value::Object(object))?);
        }
        let cpu = record.cpu.map_or("-".into(), |cpu| cpu.to_string());
        write!(out, "{cpu:>3} {:>14} {}", record.time, record.data.kind())?;
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            write!(out, " {name}={}", plain(value))?;
        }
        Ok(writeln!(out)?)
    })
}

/// A value without the quotes that it does not need.
fn plain(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(",");
    match value {
        Value::String(text) if !text.is_empty() && !text.contains([' ', '"', ',', '=']) => {
            text.clone()
        }
        Value::Array(items) => format!("[{}]", joined(items.iter().map(plain).collect())),
        Value::Object(fields) => {
            format!(
                "({})",
                joined(
                    fields.iter().map(|(name, value)| format!("{name}={}", plain(value))).collect()
                )
            )
        }
        other => other.to_string(),
    }
}

fn address(address: u64) -> Value {
    format!("{address:#x}").into()
}

fn fields(record: &Record<'_>, description: &Description) -> Vec<(&'static str, Value)> {
    if let Data::Sample(sample) = &record.data {
        return sample_fields(sample, description);
    }
    let (mut fields, is_stretch) = (Vec::new(), matches!(record.data, Data::MaskedStretch(_)));
    record.data.for_each_field(|name, value| {
        let value = match value {
            FieldValue::Absent => Value::Null,
            FieldValue::Bool(on) => on.into(),
            FieldValue::Number(number) if ADDRESSES.contains(&name) => address(number),
            FieldValue::Number(number) if is_stretch && name != "instructions" => address(number),
            FieldValue::Number(number) => number.into(),
            FieldValue::Signed(number) => number.into(),
            FieldValue::Event(id) if name == "id" => id.0.into(),
            FieldValue::Event(id) => description.event(id).name.as_str().into(),
            FieldValue::Flags(flags) => {
                flags.iter_names().map(|(name, _)| name.to_lowercase()).collect()
            }
            FieldValue::Text(bytes) if ["build_id", "bytes"].contains(&name) => {
                hex::encode(bytes).into()
            }
            FieldValue::Text(bytes) if bytes.starts_with(b"\x7fELF") => hex::encode(bytes).into(),
            FieldValue::Text(text) => clean(text).into(),
        };
        fields.push((name, value));
    });
    fields
}

fn sample_fields(sample: &Sample<'_>, description: &Description) -> Vec<(&'static str, Value)> {
    let mut fields = vec![
        ("event", description.event(sample.event).name.as_str().into()),
        ("weight", sample.weight.into()),
        ("pc", sample.pc.map(address).into()),
        (
            "privilege",
            (sample.privilege != Privilege::Unknown).then(|| sample.privilege.name()).into(),
        ),
        ("space", address(sample.space)),
        ("task", sample.task.into()),
    ];
    fields.extend(sample.masked.then(|| ("masked", true.into())));
    fields.extend(sample.halted.then(|| ("halted", true.into())));
    fields.extend((sample.epoch != 0).then(|| ("epoch", sample.epoch.into())));
    let stack = &sample.stack;
    let word = |word: &Address| match word.get() {
        Stack::INTERRUPT if description.source.is_exact => INTERRUPT.into(),
        Stack::TAIL_CALL if description.source.is_exact => "[tail call]".into(),
        word => address(word),
    };
    let list = |words: &[Address]| words.iter().map(word).collect();
    if !stack.frames.is_empty() || stack.link.is_some() || stack.cut_short {
        fields.extend([
            ("link", stack.link.map(address).into()),
            ("stack", list(stack.frames)),
            ("kernel_frames", stack.kernel_frames.into()),
            ("cut_short", stack.cut_short.into()),
        ]);
    }
    let has_cause = stack.cut_short && stack.cause != CutCause::Unknown;
    fields.extend(has_cause.then(|| ("cause", stack.cause.name().into())));
    fields.extend(stack.is_unwound.then(|| ("unwound", true.into())));
    fields.extend((!stack.top.is_empty()).then(|| ("top", list(stack.top))));
    fields.extend(stack.user_link.map(|link| ("user_link", address(link))));
    fields.extend((!stack.user_top.is_empty()).then(|| ("user_top", list(stack.user_top))));
    if !sample.branches.is_empty() {
        let branches = sample.branches.iter().map(|branch| {
            let (from, to) = (address(branch.from()), address(branch.to()));
            json!({
                "from": from,
                "to": to,
                "cycles": branch.cycles(),
                "mispredicted": branch.mispredicted(),
            })
        });
        fields.push(("branches", branches.collect()));
    }
    if let Some(run) = Run::of(sample).filter(|_| description.source.is_exact) {
        fields.extend([("calls", run.calls.into()), ("sizes", run.sizes.into())]);
    } else if !sample.payload.is_empty() {
        let format = description
            .attributes
            .get(&tracepoint::attribute_key(&description.event(sample.event).name));
        let decoded =
            format.map(|format| tracepoint::Format::parse(format).values(sample.payload).into());
        fields.push(("payload", decoded.unwrap_or_else(|| hex::encode(sample.payload).into())));
    }
    fields
}
