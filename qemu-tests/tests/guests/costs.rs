//! The figures that are exact, so that they cannot slip.

use std::process::Command;

use anyhow::Result;
use perfmon_qemu_tests::qemu::Arch;
use perfmon_qemu_tests::{build, command, cost, elf};

#[test]
fn a_pc_sample_is_cheap() -> Result<()> {
    let instructions = cost::pc_sample()?;
    assert!((50.0..=130.0).contains(&instructions), "{instructions}");
    Ok(())
}

#[test]
fn a_stack_costs_little_for_each_frame() -> Result<()> {
    let [four, fourteen] = [cost::stack_sample(4)?, cost::stack_sample(14)?];
    assert!((125.0..=230.0).contains(&four), "{four}");
    assert!((5.0..=15.0).contains(&((fourteen - four) / 10.0)), "{four} and {fourteen}");
    Ok(())
}

#[test]
fn the_minimal_embedding_adds_at_most_32_kib() -> Result<()> {
    let [with, without] = cost::image_bytes()?;
    assert!((4096..=32_768).contains(&(with - without)), "{with} less {without}");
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
fn the_handler_uses_at_most_512_bytes_of_stack() -> Result<()> {
    let bytes = cost::handler_stack()?;
    assert!((64..=512).contains(&bytes), "{bytes}");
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
