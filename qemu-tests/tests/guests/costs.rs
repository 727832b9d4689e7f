//! The figures that are exact, so that they cannot slip.

use std::process::Command;

use anyhow::Result;
use perfmon_qemu_tests::build::Profile;
use perfmon_qemu_tests::cost::{Handle, Walker};
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::{build, command, cost, elf, report, root};

/// Holds the interrupt handlers of `machine` to a baseline. With `PERFMON_UPDATE` set, it rewrites that.
fn keeps_its_baseline(name: &str, machine: &Machine) -> Result<()> {
    let (folder, qemu) = (tempfile::tempdir()?, machine.command());
    let mut check = report::perfmon()?;
    check.current_dir(folder.path()).args(["check", "--bench", "[interrupt]", "--baseline"]);
    check.arg(root().join(format!("qemu-tests/baselines/{name}.baseline")));
    check.args(std::env::var_os("PERFMON_UPDATE").map(|_| "--update"));
    check.args(["--success", &machine.arch.pass_status().to_string(), "--"]);
    check.envs(qemu.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = command::output_within(
        check.arg(qemu.get_program()).args(qemu.get_args()),
        command::DEADLINE,
    )?;
    let (result, messages) = (String::from_utf8(output.stdout)?, command::ending(&output.stderr));
    assert!(output.status.success(), "{name}: {result}{messages}");
    Ok(())
}

const RATE: &str = "rate=100000";

fn arm(guest: &str, profile: Profile, options: &str) -> Result<Machine> {
    let kernel = build::guest_with(Arch::Aarch64, guest, profile)?;
    Ok(Machine::with_kernel(Arch::Aarch64, kernel, &format!("{RATE} {options}")))
}

#[test]
fn samples_cost_no_more_than_their_baselines() -> Result<()> {
    let tick = |guest| Machine::new(Arch::X86_64, guest, &format!("{RATE} frames=4"));
    keeps_its_baseline("arm-profiler", &arm("cost-lent-pc", Profile::Release, "")?)?;
    keeps_its_baseline("x86-tick-controller", &tick("cost-tick")?)?;
    keeps_its_baseline("x86-tick-profiler", &tick("cost-lent-tick")?)?;
    keeps_its_baseline("riscv-machine", &Machine::new(Arch::Riscv64, "cost-machine", RATE)?)?;
    keeps_its_baseline("riscv-sbi", &Machine::under_sbi("cost-pc", RATE)?)
}

#[test]
#[ignore = "slow: it builds the guests in another profile"]
fn a_controllers_samples_keep_their_baselines_with_and_without_lto() -> Result<()> {
    for (profile, suffix) in [(Profile::Release, ""), (Profile::NoLto, "-no-lto")] {
        keeps_its_baseline(&format!("arm-controller{suffix}"), &arm("cost-pc", profile, "")?)?;
        for frames in [4, 14] {
            let machine = arm("cost-stack", profile, &format!("frames={frames}"))?;
            keeps_its_baseline(&format!("arm-controller-{frames}-frames{suffix}"), &machine)?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "slow: it builds the guests in another profile"]
fn one_stanza_keeps_an_unoptimised_kernels_samples_cheap() -> Result<()> {
    let stanza = &crate::guide::blocks("docs/embedding.md", "toml")?[1];
    let manifest = std::fs::read_to_string(root().join("qemu-tests/kernels/Cargo.toml"))?;
    assert!(stanza.contains("opt-level") && manifest.contains(stanza), "{stanza}");
    keeps_its_baseline("arm-unoptimised", &arm("cost-lent-pc", Profile::Debug, "")?)?;
    let bytes = cost::debug_handler_stack()?;
    assert!((256..=1024).contains(&bytes), "{bytes}");
    Ok(())
}

/// The target of 32 KiB is missed, as `docs/performance.md` says. This only keeps it from growing.
#[test]
fn the_minimal_embedding_adds_at_most_38_kib() -> Result<()> {
    let [with, without] = cost::image_bytes(Handle::Controller)?;
    assert!((4096..=38 << 10).contains(&(with - without)), "{with} less {without}");
    Ok(())
}

#[test]
#[ignore = "needs binutils"]
fn an_image_is_as_large_as_binutils_says() -> Result<()> {
    let kernel = build::guest(Arch::Aarch64, "minimal-arm")?;
    let listing = command::text(Command::new("size").arg(&kernel))?;
    let text_and_data = listing.lines().nth(1).unwrap().split_whitespace().take(2);
    let expected: u64 = text_and_data.map(|bytes| bytes.parse::<u64>().unwrap()).sum();
    assert_eq!(elf::image_bytes(&kernel)?, expected);
    Ok(())
}

#[test]
#[ignore = "needs llvm-objdump"]
fn the_handler_uses_little_stack() -> Result<()> {
    for (handle, walker, limit) in [
        (Handle::Controller, Walker::FramePointers, 512),
        (Handle::Profiler, Walker::FramePointers, 768),
        (Handle::Controller, Walker::CallStack, 1024),
        (Handle::Profiler, Walker::CallStack, 1024),
    ] {
        let bytes = cost::handler_stack(handle, walker)?;
        assert!((64..=limit).contains(&bytes), "{handle:?}, {walker:?}: {bytes}");
    }
    Ok(())
}

#[test]
fn an_intel_v4_sample_takes_at_most_eight_register_accesses() -> Result<()> {
    let (instructions, accesses) = cost::x86_sample("Skylake")?;
    assert!(
        (7.0..=8.0).contains(&accesses) && instructions < 250.0,
        "{instructions} instructions, {accesses} accesses"
    );
    Ok(())
}

#[test]
fn a_counter_is_read_in_twenty_instructions() -> Result<()> {
    let instructions = cost::counter_read()?;
    assert!((5.0..=20.0).contains(&instructions), "{instructions}");
    Ok(())
}

#[test]
fn a_pc_sample_takes_few_bytes_on_the_wire() -> Result<()> {
    let bytes = cost::wire_bytes(false)?;
    assert!((1.0..=8.0).contains(&bytes), "{bytes}");
    Ok(())
}
