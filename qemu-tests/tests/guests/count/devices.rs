//! Counting leaves a guest's devices as they are, and sees every CPU of an unusual board.

use std::time::Duration;

use anyhow::Result;
use perfmon_qemu_tests::plain::{RISCV64, X86};
use perfmon_qemu_tests::qmp;
use serde_json::json;

use super::run::{Run, figure};

/// QEMU drops the keys that come while a guest is paused.
#[test]
#[ignore = "needs GCC for the guests"]
fn no_key_is_lost() -> Result<()> {
    let mut run = Run::new()?;
    let mut qemu = X86.qemu(&X86.build(&run.kernel(), "-DKEYS")?, false);
    let codes = run.folder().join("codes");
    qemu.arg("-debugcon").arg(format!("file:{}", codes.display()));
    let ((), output) = qmp::while_running(&mut run.sample("", &qemu)?, |monitor| {
        let wait_for = |bytes| {
            let has_come = |_| {
                std::thread::sleep(Duration::from_millis(1));
                codes.metadata().is_ok_and(|file| file.len() >= bytes)
            };
            anyhow::ensure!((0..60_000).any(has_come), "byte {bytes} never came");
            Ok(())
        };
        for sent in 0..200 {
            wait_for(1 + sent)?;
            let key = json!({ "down": sent % 2 == 0, "key": { "type": "qcode", "data": "a" } });
            let events = json!({ "events": [{ "type": "key", "data": key }] });
            monitor.execute("input-send-event", events)?;
        }
        wait_for(1 + 200)
    })?;
    run.ended(&output)?;
    assert_eq!(std::fs::read(codes)?[1..], [0x1e, 0x9e].repeat(100));
    assert_eq!(figure(&run.report("")?, "echo_key", "calls"), 200);
    Ok(())
}

/// A pause first finishes the disk's requests, with the guest's clock stopped.
#[test]
#[ignore = "needs GCC for the guests"]
fn a_wait_for_the_disk_takes_the_guest_as_long_as_ever() -> Result<()> {
    let mut run = Run::new()?;
    let mut qemu = X86.qemu(&X86.build(&run.kernel(), "-DDISK")?, false);
    qemu.args(["-M", "pc", "-no-reboot", "-debugcon", "stdio", "-blockdev"]);
    qemu.arg("null-co,node-name=disk,latency-ns=20000000,read-zeroes=on");
    run.count("", qemu.args(["-device", "ide-hd,drive=disk,bus=ide.0"]))?;
    let milliseconds = run.console.as_bytes();
    assert!(
        milliseconds.len() == 10 && milliseconds.iter().all(|it| *it >= 19),
        "{milliseconds:?}"
    );
    assert_eq!(figure(&run.report("")?, "read_sector", "calls"), 10);
    Ok(())
}

/// The board's first hart is a small one in a cluster of its own, which the kernel parks.
#[test]
#[ignore = "needs GCC for the guests"]
fn the_cpus_of_a_second_cluster_are_counted() -> Result<()> {
    let mut run = Run::new()?;
    let mut qemu = RISCV64.qemu(&RISCV64.build(&run.kernel(), "-DCLUSTERS")?, false);
    run.count("", qemu.args(["-M", "sifive_u", "-smp", "2", "-no-reboot"]))?;
    assert_eq!(run.report("")?.list("cpus").count(), 2);
    let second = run.report("--cpu 1")?;
    assert_eq!(["heavy", "light", "leaf"].map(|it| figure(&second, it, "calls")), [100, 100, 200]);
    Ok(())
}
