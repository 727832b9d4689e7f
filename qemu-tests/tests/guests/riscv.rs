//! The RISC-V driver on QEMU's counters and branch records, in M-mode and through SBI.

use std::process::Command;

use anyhow::Result;
use perfmon_qemu_tests::assert_near;
use perfmon_qemu_tests::command::text;
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::report::{perfmon, records};

pub const WITH_BRANCHES: &str =
    "rv64,sscofpmf=true,smctr=true,ssctr=true,smcsrind=true,sscsrind=true";

fn both_modes(options: &str) -> Result<[Machine; 2]> {
    Ok([
        Machine::new(Arch::Riscv64, "scenario", options)?,
        Machine::under_sbi("scenario", options)?,
    ])
}

fn both_modes_on_qemu_10(options: &str) -> Result<[Machine; 2]> {
    let [machine, sbi] = both_modes(options)?;
    Ok([machine.on_qemu_10(), sbi.on_qemu_10().with_new_opensbi()])
}

type Machines = fn(&str) -> Result<[Machine; 2]>;

fn check_counts(machines: Machines) -> Result<()> {
    let ([machine, _], [relayed, sbi]) =
        (machines("run=measure-in-machine-mode")?, machines("run=measure")?);
    // Through the relay, a read takes a trap to M-mode and back.
    for (machine, tolerance) in [(machine, 100), (sbi, 100), (relayed, 200)] {
        let instructions = machine.run()?.figure("instructions")?;
        println!("{instructions} instructions");
        assert_near!(instructions, 20_000_000, tolerance);
    }
    Ok(())
}

fn check_samples(machines: Machines) -> Result<()> {
    for machine in machines("events=cycles@100003:stack work=split rounds=50000000")? {
        let report = machine.run()?.report(&[])?;
        println!("{} samples of {}", report.number("samples"), report.count("cycles"));
        assert_near!(report.count("cycles"), 100e6, 2e6);
        assert_near!(report.number("samples"), report.count("cycles") / 100_003, 1);
        assert_near!(report.percent("heavy", "self"), 75, 1);
        assert_near!(report.percent("split", "total"), 100, 1);
        assert_eq!((report.number("lost"), report.list("warnings").count()), (0, 0));
    }
    Ok(())
}

#[test]
fn a_loop_of_known_length_is_counted() -> Result<()> {
    check_counts(both_modes)
}

#[test]
fn each_period_gives_a_sample() -> Result<()> {
    check_samples(both_modes)
}

#[test]
#[ignore = "needs QEMU 10"]
fn the_same_holds_on_qemu_10() -> Result<()> {
    check_counts(both_modes_on_qemu_10)?;
    check_samples(both_modes_on_qemu_10)
}

#[test]
fn a_hart_with_no_sscofpmf_counts_and_refuses_to_sample() -> Result<()> {
    for machine in both_modes("events=instructions work=loop rounds=10000000")? {
        assert_near!(machine.cpu("rv64").run()?.report(&[])?.count("instructions"), 20e6, 2e4);
    }
    for machine in both_modes("events=cycles@100003:pc")? {
        let verdict = machine.cpu("rv64").boot()?.verdict;
        assert!(verdict.contains("no Sscofpmf, so it can count but not sample"), "{verdict}");
    }
    Ok(())
}

#[test]
#[ignore = "needs QEMU 10"]
fn modes_are_filtered_and_two_events_are_sampled_at_once() -> Result<()> {
    for (level, expected) in [("user", 20e6), ("os", 80e6)] {
        let options = format!("events=instructions:{level} work=tasks rounds=50000000");
        for machine in both_modes_on_qemu_10(&options)? {
            assert_near!(machine.run()?.report(&[])?.count("instructions"), expected, 1e6);
        }
    }
    for machine in both_modes_on_qemu_10("events=cycles@100003:pc,instructions@250007:pc")? {
        let report = machine.run()?.report(&[])?;
        for (event, rate) in [("cycles", 100_003), ("instructions", 250_007)] {
            let event = report.item("events", event);
            assert_near!(event.number("count"), 20e6, 1e6);
            assert_near!(event.number("samples"), event.number("count") / rate, 1);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs QEMU 10 and perf"]
fn the_branches_are_those_that_the_workload_took() -> Result<()> {
    const ROUND: [(u64, u64); 7] = [(8, 4), (8, 4), (8, 4), (8, 4), (12, 28), (28, 16), (20, 0)];
    let address = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let options = "events=cycles@100003:pc:last_branch work=tour rounds=1000000";
    for machine in both_modes_on_qemu_10(options)? {
        let boot = machine.cpu(WITH_BRANCHES).run()?;
        let start = boot.figure("tour")?;
        let ours: Vec<Vec<_>> = (records(&boot.log, "sample")?.iter())
            .map(|sample| {
                let end = |branch: &serde_json::Value| address(branch.as_str().unwrap());
                sample.list("branches").map(|it| (end(&it.0["from"]), end(&it.0["to"]))).collect()
            })
            .collect();
        assert!(ours.len() >= 150);
        let tour: Vec<_> =
            ROUND.iter().cycle().take(64).map(|(from, to)| (start + from, start + to)).collect();
        for newest_first in &ours {
            let is_same = |window: &[(u64, u64)]| window.iter().eq(newest_first.iter().rev());
            assert!(tour.windows(32).any(is_same), "{start:#x}: {newest_first:x?}");
        }

        let hottest = boot.report(&["--branches"])?.list("edges").next().unwrap();
        let end = |key: &str| address(hottest.0[key].as_str().unwrap());
        assert_eq!((end("from"), end("to")), (start + 8, start + 4));

        let data = boot.folder().join("perf.data");
        let mut export = perfmon()?;
        export.args(["export", "--to", "perf", "--elf"]).args([&boot.kernel, &boot.log]);
        text(export.arg("-o").arg(&data))?;
        let script = text(Command::new("perf").args(["script", "-F", "brstack", "-i"]).arg(&data))?;
        let ends = |entry: &str| {
            let mut fields = entry.split('/');
            (address(fields.next().unwrap()), address(fields.next().unwrap()))
        };
        let perfs: Vec<Vec<_>> =
            script.lines().map(|line| line.split_whitespace().map(ends).collect()).collect();
        assert_eq!(perfs, ours);
    }
    Ok(())
}
