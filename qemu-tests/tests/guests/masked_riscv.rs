//! Sampling a RISC-V kernel that masks interrupts, from M-mode, from its own tick and under firmware.

use anyhow::Result;
use perfmon_qemu_tests::assert_near;
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::report::Report;

/// Its hart has no Sscofpmf, so the timer takes the samples.
fn guest(options: &str) -> Result<Machine> {
    Ok(Machine::new(Arch::Riscv64, "masked-riscv", options)?.cpu("rv64"))
}

/// The samples in a function itself, in the kernel and the user program together.
fn samples(report: &Report, function: &str) -> u64 {
    let name = format!("::{function}");
    let rows = report.list("functions").filter(|row| row.name().ends_with(&name));
    rows.map(|row| row.number("self")).sum()
}

fn warnings(report: &Report) -> Vec<String> {
    report.list("warnings").map(|warning| warning.0["kind"].as_str().unwrap().into()).collect()
}

/// Leaves out the time that harts sleep while another has its turn.
fn assert_planted_shares(report: &Report) {
    let awake = report.number("samples") - samples(report, "wait_for_turn");
    let share = |function| 100.0 * samples(report, function) as f64 / awake as f64;
    println!("{:.1?}", ["unmasked", "long_masked", "short_masked"].map(share));
    assert_near!(share("unmasked"), 60, 2);
    assert_near!(share("long_masked"), 30, 2);
    assert_near!(share("short_masked"), 10, 2);
    assert_eq!(report.number("lost"), 0);
    // A sample in the first instructions of a trap from U-mode has no kernel stack yet.
    assert!(report.number("cut_stacks") * 1000 <= report.number("samples"));
}

#[test]
fn the_machine_timer_sees_masked_code() -> Result<()> {
    let boot = guest("rounds=300")?.run()?;
    let report = boot.report(&[])?;
    assert_planted_shares(&report);
    assert!(warnings(&report).is_empty(), "{:#}", report.0["warnings"]);
    assert_near!(100 * report.number("masked") / report.number("samples"), 40, 2);
    let masked = boot.report(&["--masked"])?;
    assert_near!(masked.percent("long_masked", "self"), 75, 3);
    assert_eq!(samples(&masked, "unmasked"), 0);
    // A stretch is 1 % of a round. In step with the kernel's tick, this would read 0 or far more.
    let in_handler = boot.figure("in_handler")? as f64 / 300.0;
    assert!(in_handler > 1.5);
    assert_near!(report.percent("tick_work", "total"), in_handler, 0.75);
    // Only through the page table can M-mode read the user's stack.
    assert_near!(report.percent("user_work", "total"), 30, 2);
    Ok(())
}

fn assert_counter_sees_masked_code(machine: &Machine) -> Result<()> {
    let report = machine.run()?.report(&[])?;
    assert_eq!((&report.0["source"], warnings(&report)), (&"pmu".into(), vec![]));
    assert_planted_shares(&report);
    assert_near!(100 * report.number("masked") / report.number("samples"), 40, 2);
    Ok(())
}

#[test]
fn an_overflow_in_machine_mode_sees_masked_code() -> Result<()> {
    assert_counter_sees_masked_code(&Machine::new(Arch::Riscv64, "masked-riscv", "")?)
}

#[test]
#[ignore = "needs QEMU 10"]
fn a_software_event_sees_masked_code() -> Result<()> {
    let machine = Machine::under_sbi("masked-riscv", "")?.with_new_opensbi();
    assert_counter_sees_masked_code(&machine)?;
    assert_counter_sees_masked_code(&machine.on_qemu_10())
}

#[test]
fn firmware_with_no_software_events_gives_a_warning() -> Result<()> {
    let boot = Machine::under_sbi("masked-riscv", "rounds=100")?.run()?;
    // The QEMU of a newer system comes with firmware that has them.
    let is_blind = boot.console.contains("the overflow stays an ordinary interrupt");
    assert_eq!(warnings(&boot.report(&[])?).contains(&"late".into()), is_blind);
    Ok(())
}

#[test]
fn the_machine_timer_sees_masked_code_on_four_harts() -> Result<()> {
    let report = guest("rounds=400")?.cpus(4).run()?.report(&[])?;
    assert_eq!(report.list("cpus").filter(|cpu| cpu.number("samples") > 2000).count(), 4);
    assert_planted_shares(&report);
    Ok(())
}

#[test]
fn only_a_tick_that_is_masked_gives_a_warning() -> Result<()> {
    for (options, expected) in [
        ("sample=supervisor work=long", &["late"][..]),
        ("sample=supervisor work=short", &["masked"]),
        ("sample=supervisor work=idle", &[]),
        ("sample=machine work=long", &[]),
        ("sample=machine work=short", &[]),
        ("sample=machine work=idle", &[]),
    ] {
        let report = guest(&format!("{options} rounds=100"))?.run()?.report(&[])?;
        assert!(report.number("samples") > 500, "{options}");
        assert_eq!(warnings(&report), expected, "{options}");
    }
    Ok(())
}

#[test]
fn the_self_test_tells_the_two_ticks_apart() -> Result<()> {
    for (mode, result) in [("machine", "Ok(())"), ("supervisor", "Err(Blind)")] {
        let console = guest(&format!("test=1 sample={mode}"))?.run()?.console;
        assert!(console.contains(&format!("self-test: {result}")), "{console}");
    }
    Ok(())
}
