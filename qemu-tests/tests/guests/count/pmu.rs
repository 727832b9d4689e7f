//! Two methods that share nothing see one run, so each checks the other.

use std::collections::BTreeSet;

use anyhow::Result;
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::report::Report;

use super::run::Run;

/// The demo's, in cycles, each of which is an instruction.
const PERIOD: f64 = 100_003.0;

#[test]
fn the_arm_pmus_samples_agree_with_the_counts() -> Result<()> {
    let (mut run, machine) = (Run::new()?, Machine::new(Arch::Aarch64, "demo", "")?);
    run.count("", &machine.command())?;
    let log = run.folder().join("console.log");
    std::fs::write(&log, &run.console)?;
    let sampled = Report::of(&log, &machine.kernel, &[])?;
    assert_eq!(sampled.0["source"], "pmu");
    // The PMU runs only in this function, and does not sample its own handler.
    let counted = run.report("--focus profile_work")?;

    let rows = || sampled.list("functions").chain(counted.list("functions"));
    let names: BTreeSet<_> = rows().map(|row| row.name().to_owned()).collect();
    let mut large = 0;
    for name in names {
        let own = |report: &Report| {
            let rows = report.list("functions").filter(|row| row.name() == name);
            rows.map(|row| row.number("self")).sum::<u64>() as f64
        };
        let (samples, due) = (own(&sampled), own(&counted) / PERIOD);
        assert!((samples - due).abs() <= 3.0 * due.sqrt() + 1.0, "{name}: {samples}, not {due}");
        large += usize::from(due > 50.0);
    }
    assert!(large >= 4, "{:#}", counted.0);
    let due = counted.number("samples") as f64 / PERIOD;
    perfmon_qemu_tests::assert_near!(sampled.number("samples"), due, due / 100.0);
    Ok(())
}
