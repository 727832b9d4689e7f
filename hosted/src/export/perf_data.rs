//! Writes a perf.data.

use std::io::{BufWriter, Seek, Write};

use anyhow::{Result, ensure};
use zerocopy::IntoBytes;

use super::kept::{self, Periods};
use super::perf_records::Synth;
use crate::analysis::Analysis;
use crate::formats::perf::Attr;
use crate::formats::perf::file::{HEADER_BYTES, MAGIC, feature};
use crate::trace::Damage;

fn string(text: &str) -> Vec<u8> {
    let len = (text.len() + 1).next_multiple_of(64);
    let mut bytes = [&(len as u32).to_le_bytes(), text.as_bytes()].concat();
    bytes.resize(4 + len, 0);
    bytes
}

pub fn write(analysis: &mut Analysis, out: &mut dyn Write) -> Result<Option<Damage>> {
    let Analysis { records, description, symbolizer, filter, .. } = analysis;
    let mut synth = Synth::new(description, symbolizer, false);
    // The header says how many events and bytes there are, so the records wait in a file.
    let (mut body, mut cpus) = (BufWriter::new(tempfile::tempfile()?), 1);
    let mut emit = |cpu: u32, bytes: &[u8]| {
        cpus = cpus.max(cpu + 1);
        Ok(body.write_all(bytes)?)
    };
    let damage = kept::read(records, filter, &Periods::default(), &mut synth, |synth, record| {
        synth.write(record, &mut emit)
    })?;
    ensure!(
        !synth.attrs.is_empty(),
        "the trace has no samples, and a perf.data holds nothing else"
    );

    let (events, attr_size) = (synth.attrs.len() as u64, size_of::<Attr>() as u64);
    let mut names = [events as u32, attr_size as u32].as_bytes().to_vec();
    for (id, (event, attr)) in (1_u64..).zip(&synth.attrs) {
        names.extend(
            [
                attr.as_bytes(),
                1_u32.as_bytes(),
                &string(&description.event(*event).name),
                id.as_bytes(),
            ]
            .concat(),
        );
    }
    let features = [
        (feature::ARCH, string(description.arch.name())),
        (feature::CPUS, [cpus, cpus].as_bytes().into()),
        (feature::EVENT_NAMES, names),
    ];

    let (attrs_at, attrs_size, data_size) =
        (HEADER_BYTES + 8 * events, events * (attr_size + 16), body.stream_position()?);
    let present = features.iter().map(|(feature, _)| 1 << feature).sum();
    out.write_all(MAGIC)?;
    out.write_all(
        [
            HEADER_BYTES,
            attr_size + 16,
            attrs_at,
            attrs_size,
            attrs_at + attrs_size,
            data_size,
            0,
            0,
            present,
            0,
            0,
            0,
        ]
        .as_bytes(),
    )?;
    (1..=events).try_for_each(|id| out.write_all(id.as_bytes()))?;
    for (index, attr) in (0..).zip(synth.attrs.values()) {
        out.write_all(&[attr.as_bytes(), [HEADER_BYTES + 8 * index, 8].as_bytes()].concat())?;
    }
    body.rewind()?;
    std::io::copy(body.get_mut(), out)?;
    let mut at = attrs_at + attrs_size + data_size + 16 * features.len() as u64;
    for (_, bytes) in &features {
        out.write_all([at, bytes.len() as u64].as_bytes())?;
        at += bytes.len() as u64;
    }
    features.iter().try_for_each(|(_, bytes)| out.write_all(bytes))?;
    Ok(damage)
}
