//! The figures that are exact, so that they cannot slip.

use std::process::Command;

use anyhow::Result;
use perfmon_qemu_tests::build::Profile;
use perfmon_qemu_tests::cost::{Handle, Walker};
use perfmon_qemu_tests::qemu::Arch;
use perfmon_qemu_tests::{build, command, cost, elf, root};

#[test]
#[ignore = "slow: it builds the guests in another profile"]
fn a_pc_sample_is_cheap_with_and_without_lto() -> Result<()> {
    for profile in [Profile::Release, Profile::NoLto] {
        let instructions = cost::pc_sample(Handle::Controller, profile)?;
        assert!((50.0..=130.0).contains(&instructions), "{profile:?}: {instructions}");
    }
    Ok(())
}

#[test]
#[ignore = "slow: it builds the guests in another profile"]
fn a_stack_costs_little_for_each_frame() -> Result<()> {
    for profile in [Profile::Release, Profile::NoLto] {
        let cost = |frames| cost::stack_sample(Handle::Controller, profile, frames);
        let [four, fourteen] = [cost(4)?, cost(14)?];
        assert!((125.0..=230.0).contains(&four), "{profile:?}: {four}");
        assert!((5.0..=15.0).contains(&((fourteen - four) / 10.0)), "{four} and {fourteen}");
    }
    Ok(())
}

#[test]
fn lent_memory_costs_little_more() -> Result<()> {
    let instructions = cost::pc_sample(Handle::Profiler, Profile::Release)?;
    assert!((50.0..=200.0).contains(&instructions), "{instructions}");
    Ok(())
}

#[test]
#[ignore = "slow: it builds the guests in another profile"]
fn one_stanza_keeps_an_unoptimised_kernels_samples_cheap() -> Result<()> {
    let stanza = &crate::guide::blocks("docs/embedding.md", "toml")?[1];
    let manifest = std::fs::read_to_string(root().join("qemu-tests/kernels/Cargo.toml"))?;
    assert!(stanza.contains("opt-level") && manifest.contains(stanza), "{stanza}");
    let instructions = cost::pc_sample(Handle::Profiler, Profile::Debug)?;
    assert!((50.0..=400.0).contains(&instructions), "{instructions}");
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

/// The target of 250 is missed, as `docs/performance.md` says. This only keeps it from growing.
#[test]
fn an_x86_tick_with_a_stack_stays_within_its_cost() -> Result<()> {
    for (handle, limit) in [(Handle::Controller, 290.0), (Handle::Profiler, 660.0)] {
        let instructions = cost::x86_tick(handle)?;
        assert!((100.0..=limit).contains(&instructions), "{handle:?}: {instructions}");
    }
    Ok(())
}

#[test]
fn a_risc_v_sample_is_cheap_in_machine_mode() -> Result<()> {
    let [machine, sbi] = [cost::machine_mode_sample()?, cost::sbi_sample()?];
    assert!(
        (50.0..=170.0).contains(&machine) && (machine..2000.0).contains(&sbi),
        "{machine}, {sbi}"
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
