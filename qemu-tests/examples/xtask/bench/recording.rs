//! The traces that the host's benchmarks read: a real recording of rustc, and copies of it that
//! are made longer by repeating its samples.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use perfmon_core::record::{Data, Record};
use perfmon_core::stream::{Decoder, Encoder, MAX_FRAMES, MAX_PACKET_BYTES, Packet};
use perfmon_qemu_tests::command::text;
use perfmon_qemu_tests::{build, root, target};

pub fn path(name: &str) -> PathBuf {
    target().join("bench").join(name)
}

pub fn remove() {
    let _ = fs::remove_dir_all(path(""));
}

/// A shell command that keeps rustc, a large Rust program, busy for some seconds.
pub fn workload() -> Result<String> {
    fs::create_dir_all(path(""))?;
    let (source, output) = (root().join("hosted/tests/programs/inlined.rs"), path("inlined.o"));
    let compile = format!(
        "rustc --edition=2024 -O -g -Ccodegen-units=1 --emit=obj '{}' -o '{}'",
        source.display(),
        output.display()
    );
    Ok(format!("for round in 1 2 3 4 5 6 7 8; do {compile}; done"))
}

pub fn real() -> Result<PathBuf> {
    let trace = path("real.perfmon");
    if !trace.exists() {
        let (workload, mut record) = (workload()?, Command::new(build::release_perfmon()?));
        text(
            record
                .args(["record", "-e", "cpu-clock:u", "-F", "10000", "-g", "-o"])
                .arg(&trace)
                .args(["--", "sh", "-c", &workload]),
        )?;
    }
    Ok(trace)
}

/// The real recording with `samples` samples, spread over `cpus` CPUs.
pub fn repeated(samples: u64, cpus: u32) -> Result<PathBuf> {
    let trace = path(&format!("{samples}-{cpus}.perfmon"));
    if trace.exists() {
        return Ok(trace);
    }
    let (bytes, mut out) = (fs::read(real()?)?, BufWriter::new(File::create(&trace)?));
    let (mut encoder, mut decoder) = (
        Box::new(Encoder::<_, MAX_FRAMES>::new(vec![0; MAX_PACKET_BYTES], 0)),
        Box::<Decoder>::default(),
    );
    let (mut written, mut first) = (0, true);
    while written < samples {
        let mut rest = &bytes[..];
        while let Ok(frame) = Packet::parse(rest) {
            rest = &rest[frame.bytes().len()..];
            decoder.decode(&frame, |record| {
                let is_sample = matches!(record.data, Data::Sample(_)) && written < samples;
                written += u64::from(is_sample);
                let record =
                    Record::new(Some((written / 1000) as u32 % cpus), record.time, record.data);
                if (is_sample || first && record.data.is_description())
                    && encoder.push(&record).is_err()
                {
                    out.write_all(encoder.seal())?;
                    encoder.push(&record)?;
                }
                anyhow::Ok(())
            })??;
        }
        ensure!(written != 0, "the recording has no samples");
        first = false;
    }
    out.write_all(encoder.seal())?;
    out.write_all(encoder.end())?;
    Ok(out.flush().map(|()| trace)?)
}

/// The million samples as a perf.data.
pub fn perf_data() -> Result<PathBuf> {
    let data = path("perf.data");
    if !data.exists() {
        text(
            Command::new(build::release_perfmon()?)
                .arg("export")
                .arg(repeated(1_000_000, 2)?)
                .args(["--to", "perf", "-o"])
                .arg(&data),
        )?;
    }
    Ok(data)
}
