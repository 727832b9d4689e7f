//! The figures that are exact, so that they cannot slip.

use anyhow::Result;
use perfmon_qemu_tests::cost;

#[test]
fn a_pc_sample_is_cheap() -> Result<()> {
    let instructions = cost::pc_sample()?;
    assert!((50.0..=125.0).contains(&instructions), "{instructions}");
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
