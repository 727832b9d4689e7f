//! A guest that hangs without ever calling stop, read out through QEMU's monitor.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use perfmon_qemu_tests::assert_near;
use perfmon_qemu_tests::qemu::Arch;
use perfmon_qemu_tests::report::Report;

use crate::scenario;

#[test]
fn a_hung_guests_samples_are_found_in_its_memory_in_every_mode() -> Result<()> {
    for (arch, ram) in [(Arch::Aarch64, 0x4000_0000), (Arch::X86_64, 0)] {
        for (options, heavy, light) in
            [("mode=linear", 1000, 50), ("mode=stream", 1000, 50), ("mode=flight pages=1", 74, 50)]
        {
            let (machine, folder) = (
                scenario(arch, &format!("run=hang work=phases rounds=50000000 {options}"))?,
                tempfile::tempdir()?,
            );
            let mut qemu = machine.command_with_serial("file:console");
            let mut qemu = qemu
                .args(["-monitor", "stdio"])
                .current_dir(folder.path())
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
            let hangs = |_: &_| {
                std::fs::read_to_string(folder.path().join("console"))
                    .is_ok_and(|text| text.contains("hanging"))
            };
            let hung =
                (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(10))).find(hangs);
            writeln!(
                qemu.stdin.as_mut().unwrap(),
                "stop\ndump-guest-memory core\npmemsave {ram} 0x1000000 \"raw\"\nquit"
            )?;
            qemu.wait()?;
            hung.context("the guest did not get as far as hanging")?;

            for dump in ["core", "raw"] {
                let report = Report::of(&folder.path().join(dump), &machine.kernel, &[])?;
                assert_near!(report.item("functions", "heavy").number("self"), heavy, 10);
                assert_near!(report.item("tasks", "single").number("samples"), light, 1);
                assert_near!(report.number("samples") + report.number("lost"), 1050, 10);
            }
        }
    }
    Ok(())
}
