//! The core on an architecture that it has no driver for.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use perfmon_qemu_tests::command::text;
use perfmon_qemu_tests::report::Report;
use perfmon_qemu_tests::{assert_near, build};

#[test]
#[ignore = "needs qemu-system-riscv32"]
fn the_timer_source_profiles_a_32_bit_risc_v_kernel() -> Result<()> {
    let kernel = build::executable(
        build::guest_cargo().args(["build", "--release"]).args(build::RISCV_GUEST),
    )?;
    assert_eq!(check_riscv32_profile(&kernel)?.0["arch"], "riscv32");
    Ok(())
}

pub fn check_riscv32_profile(kernel: &Path) -> Result<Report> {
    let mut qemu = Command::new("qemu-system-riscv32");
    qemu.args(["-M", "virt", "-bios", "none", "-icount", "shift=0,sleep=off", "-nodefaults"]);
    qemu.args(["-display", "none", "-serial", "stdio", "-kernel"]).arg(kernel);
    let log = tempfile::NamedTempFile::new()?;
    std::fs::write(&log, text(&mut qemu)?)?;

    let report = Report::of(log.path(), kernel, &[])?;
    assert_near!(report.percent("heavy", "self"), 75, 1);
    assert_near!(report.percent("light", "self"), 25, 1);
    assert_near!(report.percent("boot", "total"), 100, 1);
    assert_eq!((report.number("lost"), report.number("cut_stacks")), (0, 0));
    assert_eq!(report.count("timer"), report.number("samples"), "a tick was missed");
    Ok(report)
}
