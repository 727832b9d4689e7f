//! The guests of each release, unchanged, on today's crates and read by today's `perfmon`.

use std::path::PathBuf;

use anyhow::Result;
use perfmon_qemu_tests::build::{RISCV_GUEST, executable, guest_target};
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::releases::{Guests, RELEASES};
use perfmon_qemu_tests::{assert_near, command};

use crate::portable::check_riscv32_profile;

#[test]
#[ignore = "needs git's history and qemu-system-riscv32"]
fn the_guests_of_each_release_build_and_report_their_known_splits() -> Result<()> {
    for release in RELEASES {
        let guests = release.guests()?;
        for arch in [Arch::Aarch64, Arch::X86_64] {
            command::run(guests.cargo().args(["check", "--examples"]).args(guest_target(arch)))?;
            check_split(&guests, arch)?;
        }
        check_riscv32_profile(&build(&guests, &RISCV_GUEST)?)?;
    }
    Ok(())
}

fn build(guests: &Guests, arguments: &[&str]) -> Result<PathBuf> {
    executable(guests.cargo().args(["build", "--release"]).args(arguments))
}

fn check_split(guests: &Guests, arch: Arch) -> Result<()> {
    let kernel = build(guests, &[&["--example=scenario"][..], &guest_target(arch)].concat())?;
    // QEMU has no x86 PMU, so the timer samples there.
    let ticks = if arch == Arch::X86_64 { 10_000 } else { 0 };
    let options = format!("events=cycles@100000:stack work=split ticks={ticks}");
    let report = Machine::with_kernel(arch, kernel, &options).run()?.report(&[])?;
    assert_near!(report.percent("heavy", "self"), 75, 1);
    assert_near!(report.percent("light", "self"), 25, 1);
    assert_near!(report.number("samples"), 200, 2);
    assert_eq!((report.number("lost"), report.number("cut_stacks")), (0, 0));
    Ok(())
}
