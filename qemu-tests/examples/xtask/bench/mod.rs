//! The benchmarks. Each prints its own row and then its peers'.

use anyhow::{Result, ensure};
use perfmon_qemu_tests::qemu::Arch;
use perfmon_qemu_tests::{cost, setup};

type Benchmark = (&'static str, fn() -> Result<()>);

const BENCHMARKS: &[Benchmark] =
    &[("sample-cost", sample_cost), ("x86-sample-cost", x86_sample_cost)];

fn row(name: &str, value: f64, unit: &str) {
    println!("{name}\t{}\t{unit}", (value * 100.0).round() / 100.0);
}

fn sample_cost() -> Result<()> {
    row("sample-cost", cost::pc_sample()?, "instructions");
    Ok(())
}

fn x86_sample_cost() -> Result<()> {
    for (chip, name) in [("Skylake", "intel-v4"), ("Zen_4", "amd-v2")] {
        let (instructions, accesses) = cost::x86_sample(chip)?;
        row(&format!("x86-sample-cost-{name}-model"), instructions, "instructions");
        row(&format!("x86-msr-accesses-{name}-model"), accesses, "accesses");
    }
    Ok(())
}

pub fn run(name: Option<&str>) -> Result<()> {
    let chosen: Vec<_> =
        BENCHMARKS.iter().filter(|(known, _)| name.is_none_or(|name| name == *known)).collect();
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    ensure!(!chosen.is_empty(), "there is no such benchmark; choose from {}", names.join(", "));
    setup::guests(&Arch::ALL)?;
    chosen.into_iter().try_for_each(|(_, measure)| measure())
}
