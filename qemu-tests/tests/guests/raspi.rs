//! The guide's wiring for Raspberry Pis, on QEMU's two boards.

use anyhow::Result;
use perfmon_qemu_tests::assert_near;
use perfmon_qemu_tests::qemu::{Arch, Machine};

fn board(name: &str, cpu: &str, mib: usize) -> Result<Machine> {
    Ok(Machine::new(Arch::Aarch64, "raspi", "")?.machine(name).cpu(cpu).cpus(4).memory(mib))
}

fn reads_what_was_planted(machine: Machine, source: &str) -> Result<()> {
    let report = machine.run()?.report(&[])?;
    assert_eq!(report.0["source"], source);
    assert_near!(report.number("samples"), 400, 4);
    assert_near!(report.percent("open", "self"), 75, 1);
    assert_near!(report.percent("locked", "self"), 25, 1);
    assert_near!(report.number("masked"), 100, 4);
    assert_eq!(report.list("warnings").count(), 0, "{:#}", report.0);
    Ok(())
}

#[test]
fn the_pi_3_is_sampled_by_its_timer() -> Result<()> {
    reads_what_was_planted(board("raspi3b", "cortex-a53", 1024)?, "timer")
}

#[test]
#[ignore = "needs QEMU 10"]
fn the_pi_4_is_sampled_by_its_pmu() -> Result<()> {
    reads_what_was_planted(board("raspi4b", "cortex-a72", 2048)?.on_qemu_10(), "pmu")
}
