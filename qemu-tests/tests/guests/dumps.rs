//! A guest that hangs without ever calling stop, read out through QEMU's monitor.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use perfmon_core::buffer::DESCRIPTOR_MAGIC;
use perfmon_qemu_tests::assert_near;
use perfmon_qemu_tests::command::text;
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::report::{Report, perfmon};
use tempfile::TempDir;

use crate::scenario;

/// A guest, and a folder with its memory in `core` and `raw`.
fn dumped(arch: Arch, ram: u64, options: &str) -> Result<(Machine, TempDir)> {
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
        fs::read_to_string(folder.path().join("console")).is_ok_and(|text| text.contains("hanging"))
    };
    let hung = (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(10))).find(hangs);
    writeln!(
        qemu.stdin.as_mut().unwrap(),
        "stop\ndump-guest-memory core\npmemsave {ram} 0x1000000 \"raw\"\nquit"
    )?;
    qemu.wait()?;
    hung.context("the guest did not get as far as hanging")?;
    Ok((machine, folder))
}

#[test]
fn a_hung_guests_samples_are_found_in_its_memory_in_every_mode() -> Result<()> {
    for (arch, ram) in [(Arch::Aarch64, 0x4000_0000), (Arch::X86_64, 0)] {
        for (options, heavy, light) in
            [("mode=linear", 1000, 50), ("mode=stream", 1000, 50), ("mode=flight pages=1", 74, 50)]
        {
            let (machine, folder) = dumped(arch, ram, options)?;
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

/// The report of `dump`, in 1 GiB of address space, which bounds resident memory too.
fn report_in_1_gib(dump: &Path) -> Result<Report> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -v 1048576 && exec "$@""#, "sh"]).arg(perfmon()?.get_program());
    Report::parse(&text(shell.args(["report", "--format", "json"]).arg(dump))?)
}

#[test]
#[ignore = "slow"]
fn a_dump_of_4_gib_is_read_in_1_gib() -> Result<()> {
    let (_, folder) = dumped(Arch::Aarch64, 0x4000_0000, "mode=linear")?;
    let (raw, big) = (folder.path().join("raw"), folder.path().join("big"));
    let (memory, file) = (fs::read(&raw)?, File::create(&big)?);
    // The last buffer's magic number lies across the 4 GiB mark, and so across two reads.
    let magic = memory.windows(16).rposition(|bytes| bytes == DESCRIPTOR_MAGIC).unwrap();
    file.write_all_at(&memory, (4 << 30) - magic as u64 - 5)?;
    assert_eq!(report_in_1_gib(&big)?, report_in_1_gib(&raw)?);
    Ok(())
}

#[test]
fn a_dump_may_start_with_anything() -> Result<()> {
    let (machine, folder) = dumped(Arch::Aarch64, 0x4000_0000, "mode=linear")?;
    let (raw, board) = (folder.path().join("raw"), folder.path().join("board"));
    let (memory, expected) = (fs::read(&raw)?, Report::of(&raw, &machine.kernel, &[])?);
    for fill in [&b"\xaa"[..], b"\xff", b"\xff\xfe", b"U", b"a console's text\n", b"<?xml"] {
        fs::write(&board, [&fill.repeat(128 << 10), &memory[..]].concat())?;
        assert_eq!(Report::of(&board, &machine.kernel, &[])?, expected, "{fill:?}");
    }
    Ok(())
}
