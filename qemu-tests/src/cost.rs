//! Exact costs, which both the benchmarks print and the tests assert.

use anyhow::Result;

use crate::qemu::{Arch, Machine};

/// The two periods between which a slope is taken.
pub const PERIODS: [u64; 2] = [100_000, 50_000];

/// The instructions that one more sample adds to a run. An instruction takes a nanosecond, and the
/// clock runs on through the handler, so this covers all from interrupt entry to return.
fn slope(guest: &str, options: &str) -> Result<f64> {
    let run = |period| -> Result<_> {
        let boot =
            Machine::new(Arch::Aarch64, guest, &format!("rate={period} {options}"))?.run()?;
        Ok((boot.figure("nanoseconds")? as f64, boot.figure("samples")? as f64))
    };
    let [(short, few), (long, many)] = [run(PERIODS[0])?, run(PERIODS[1])?];
    Ok((long - short) / (many - few))
}

/// The instructions and the register accesses of one PC sample on a modelled x86 `chip`, from the
/// call of `interrupt` to its return.
pub fn x86_sample(chip: &str) -> Result<(f64, f64)> {
    let boot =
        Machine::new(Arch::X86_64, "stepped", &format!("chip={chip} branches=0 rounds=8000"))?
            .run()?;
    let each =
        |name| Ok::<_, anyhow::Error>(boot.figure(name)? as f64 / boot.figure("nmis")? as f64);
    Ok((each("handler_instructions")?, each("handler_accesses")?))
}

pub fn pc_sample() -> Result<f64> {
    slope("cost-pc", "")
}

/// A sample whose stack has `frames` return addresses.
pub fn stack_sample(frames: u32) -> Result<f64> {
    slope("cost-stack", &format!("frames={frames}"))
}
