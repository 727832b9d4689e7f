//! Debian's Linux, from its first instruction until it powers off.

use anyhow::Result;
use perfmon_qemu_tests::linux;
use perfmon_qemu_tests::qemu::Arch;

use super::run::Run;

fn check_pipelines(run: &Run) -> Result<()> {
    // As `seq 2000 | sort -r | md5sum` has it anywhere.
    let printed = &linux::steps(run.console.as_bytes())?["pipelines"];
    assert_eq!(printed.matches("2e9c29a3e64ec8303dcda875708e6884").count(), 2, "{printed}");
    Ok(())
}

fn check_total(arch: Arch) -> Result<()> {
    let mut run = Run::new()?;
    let mut qemu = linux::pipelines(arch, 2, run.folder())?;
    let icount = run.count_beside_icount(qemu.args(["-icount", "shift=0,sleep=off"]))?;
    assert_eq!(run.report("--top 1 --time 0..")?.number("samples"), icount);
    check_pipelines(&run)
}

fn check_two_cpus(arch: Arch) -> Result<()> {
    let mut run = Run::new()?;
    run.count("", linux::pipelines(arch, 2, run.folder())?.args(["-smp", "2"]))?;
    let cpus: Vec<_> = run.report("--top 1")?.list("cpus").map(|it| it.number("samples")).collect();
    assert!(cpus.len() == 2 && cpus.iter().all(|samples| *samples > 1_000_000), "{cpus:?}");
    check_pipelines(&run)
}

#[test]
#[ignore = "needs the Linux guest"]
fn the_total_on_aarch64_is_that_of_icount() -> Result<()> {
    check_total(Arch::Aarch64)
}

#[test]
#[ignore = "needs the Linux guest"]
fn the_total_on_x86_64_is_that_of_icount() -> Result<()> {
    check_total(Arch::X86_64)
}

#[test]
#[ignore = "needs the Linux guest"]
fn two_cpus_are_counted_on_aarch64() -> Result<()> {
    check_two_cpus(Arch::Aarch64)
}

#[test]
#[ignore = "needs the Linux guest"]
fn two_cpus_are_counted_on_x86_64() -> Result<()> {
    check_two_cpus(Arch::X86_64)
}
