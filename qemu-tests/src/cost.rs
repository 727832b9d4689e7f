//! Exact costs, which both the benchmarks print and the tests assert.

use anyhow::Result;

use crate::command::text;
use crate::disassembly::Code;
use crate::qemu::{Arch, Machine};
use crate::report::perfmon;
use crate::{build, elf};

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

/// The instructions of one `Counters::read`, which is always inlined, of an event counter.
pub fn counter_read() -> Result<f64> {
    Ok(Machine::new(Arch::Aarch64, "guide", "")?.run()?.figure("read")? as f64)
}

/// The stream's bytes for each of the demo's samples.
pub fn wire_bytes(stacks: bool) -> Result<f64> {
    let boot =
        Machine::new(Arch::Aarch64, "demo", &format!("stacks={}", u8::from(stacks)))?.run()?;
    let trace = boot.folder().join("trace.perfmon");
    text(perfmon()?.arg("capture").arg("-o").arg(&trace).args(["--", "cat"]).arg(&boot.log))?;
    Ok(trace.metadata()?.len() as f64 / boot.report(&[])?.number("samples") as f64)
}

/// The image of the minimal Arm embedding, and that of the same kernel without it.
pub fn image_bytes() -> Result<[u64; 2]> {
    let size = |guest| elf::image_bytes(&build::guest(Arch::Aarch64, guest)?);
    Ok([size("minimal-arm")?, size("bare")?])
}

/// The most stack that the Arm handler can use with every feature, beyond the kernel's trap frame.
pub fn handler_stack() -> Result<u64> {
    Code::of(&build::guest(Arch::Aarch64, "cost-everything")?)?.deepest_stack("interrupt_fiq")
}
