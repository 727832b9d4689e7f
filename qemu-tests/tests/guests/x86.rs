//! x86 guests. QEMU has no PMU there, so samples come from the APIC's timer or from a model.

use anyhow::Result;
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::report::records;
use perfmon_qemu_tests::{assert_near, elf};
use serde_json::json;

fn scenario(options: &str) -> Result<Machine> {
    Machine::new(Arch::X86_64, "scenario", options)
}

#[test]
fn the_demo_falls_back_to_the_timer_and_says_so() -> Result<()> {
    let report = Machine::new(Arch::X86_64, "demo", "")?.run()?.report(&[])?;
    assert!(report.number("samples") >= 1000);
    assert_eq!((report.number("lost"), report.number("unnamed")), (0, 0));
    assert_eq!(report.0["source"], "timer");
    Ok(())
}

#[test]
fn the_timer_reports_a_known_split() -> Result<()> {
    let report = scenario("ticks=10000 rounds=40000000")?.run()?.report(&[])?;
    assert_near!(report.percent("heavy", "self"), 75, 1);
    assert_near!(report.percent("light", "self"), 25, 1);
    assert_near!(report.count("timer"), 800, 3);
    Ok(())
}

#[test]
fn no_emulated_cpu_is_taken_for_one_with_a_pmu() -> Result<()> {
    let hollow = "CPUID shows counters, but they hold no value";
    for (cpu, reason) in [
        ("qemu64", hollow),
        ("max", hollow),
        ("EPYC", hollow),
        ("Skylake-Client", "CPUID shows none"),
    ] {
        let boot = scenario("run=probe")?.cpu(cpu).run()?;
        assert!(
            boot.console.contains(&format!("no usable PMU: {reason}")),
            "{cpu}: {}",
            boot.console
        );
    }
    let verdict = scenario("events=instructions")?.boot()?.verdict;
    assert!(verdict.starts_with("error: instructions: there is no PMU to count it"), "{verdict}");
    Ok(())
}

#[test]
fn a_stepped_workload_gives_exact_counts_and_its_own_branches_on_each_vendors_model() -> Result<()>
{
    for (chip, depth) in
        [("Haswell", 16), ("Skylake", 32), ("Lunar_Lake_E-core", 32), ("Zen_4", 16)]
    {
        let boot =
            Machine::new(Arch::X86_64, "stepped", &format!("chip={chip} rounds=2000"))?.run()?;
        let symbols = elf::symbols(&boot.kernel)?;
        let site = |name: &str| format!("{:#x}", symbols[&format!("site_{name}")]);
        let branch = |from, to| Some(json!([site(from), site(to)]));
        // Each instruction that the workload retires, with the branch that it takes.
        let mut retired = Vec::new();
        for round in (1..=2000).rev() {
            retired.extend([branch("call", "leaf"), None, branch("return", "test"), None]);
            retired.extend(if round % 2 == 0 {
                vec![branch("skip", "even")]
            } else {
                vec![None, None]
            });
            retired.extend([None, branch("loop", "call").filter(|_| round > 1)]);
        }
        retired.push(None);

        let report = boot.report(&[])?;
        assert_eq!(
            (report.count("instructions"), report.count("cycles")),
            (retired.len() as u64, 2 * retired.len() as u64)
        );
        assert_near!(report.percent("workload", "self"), 100, 0);
        let samples = records(&boot.log, "sample")?;
        assert_eq!((samples.len(), boot.figure("nmis")?), (retired.len() / 997, 15));
        for (index, sample) in samples.iter().enumerate() {
            let recorded: Vec<_> = sample
                .list("branches")
                .map(|branch| json!([branch.0["from"], branch.0["to"]]))
                .collect();
            let taken: Vec<_> =
                retired[..997 * (index + 1)].iter().rev().flatten().take(depth).cloned().collect();
            assert_eq!(recorded, taken, "{chip}, sample {index}");
        }
    }
    Ok(())
}

#[test]
fn a_kernel_lends_memory_by_what_it_finds_and_uses_it_again() -> Result<()> {
    // A 64th of the RAM, less 16 pages, 2 or 3 for each CPU, and a 32nd for names.
    for (mib, cpus, pages) in [(64, 1, 230), (256, 3, 322)] {
        let boot = Machine::new(Arch::X86_64, "lent", "")?.memory(mib).cpus(cpus).run()?;
        assert_near!(boot.figure("pages")?, pages, 8);
        for run in ["1", "2"] {
            let report = boot.report(&["--run", run])?;
            assert_eq!((report.list("cpus").count(), report.number("lost")), (cpus, 0));
            // The CPUs that wait take short turns on QEMU's one clock, which bends the split.
            assert_near!(report.percent("heavy", "self"), 75, if cpus == 1 { 1 } else { 5 });
        }
    }
    Ok(())
}
