//! Checks a PMU against known counts, and prints what a bug report needs.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use perfmon_qemu_tests::command::text;
use perfmon_qemu_tests::qemu::{Arch, Clock, Machine};
use perfmon_qemu_tests::setup;

#[derive(clap::Args)]
pub struct Options {
    /// Check the PMU that QEMU emulates for this architecture, in place of this machine's
    #[arg(long, value_name = "ARCH", ignore_case = true, value_parser = crate::demo::arch_parser())]
    emulated: Option<Arch>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        options.emulated.is_some() || cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "the check runs under KVM on x86-64 Linux; elsewhere, call `check_hardware` in a kernel"
    );
    let arch = options.emulated.unwrap_or(Arch::X86_64);
    setup::guests(&[arch])?;
    let mut machine = Machine::new(arch, "check", "")?;
    println!("{}", first_line(Command::new(arch.emulator()).arg("--version"))?);
    if options.emulated.is_none() {
        machine = machine.cpu("host,migratable=off").clock(Clock::Kvm);
        println!("KVM of {}", first_line(Command::new("uname").arg("-sr"))?);
        let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
        let names = ["vendor_id", "cpu family", "model", "stepping", "microcode"];
        let first = cpus.lines().take_while(|line| !line.is_empty());
        for line in first.filter(|line| names.iter().any(|name| line.starts_with(name))) {
            println!("{}", line.replace('\t', ""));
        }
    }
    let console = machine.run().context("the check did not finish")?.console;
    print!("{}", console.replace("verdict: pass\n", ""));
    ensure!(console.contains("hardware check passed"), "the check failed");
    Ok(())
}

fn first_line(command: &mut Command) -> Result<String> {
    Ok(text(command)?.lines().next().unwrap_or_default().into())
}
