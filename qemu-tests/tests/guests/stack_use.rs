//! No call may need more than 1 KiB of stack, so that a kernel with 4 KiB can make any.

use std::collections::BTreeMap;

use anyhow::Result;
use perfmon_qemu_tests::build::{self, Profile};
use perfmon_qemu_tests::qemu::{Arch, Machine};

const CALLS: &str = "config create declare_alias declare_idle declare_image declare_kernel drain \
    drain_poll exec exit for_each_record fork gauge lend marker name_task poll properties reclaim \
    resume self_test self_test_masking space_available start start_all stop stop_all switch_task \
    trace_bytes trace_bytes_read with_event write_text write_trace";

fn check(arch: Arch, profile: Profile) -> Result<()> {
    let boot =
        Machine::with_kernel(arch, build::guest_with(arch, "stack-use", profile)?, "").run()?;
    let mut most = BTreeMap::new();
    for (call, bytes) in boot.console.lines().filter_map(|line| line.split_once('=')) {
        let most = most.entry(call).or_insert(0);
        *most = bytes.parse::<usize>()?.max(*most);
    }
    println!("{most:?}");
    assert!(most.keys().copied().eq(CALLS.split(' ')), "{most:?}");
    assert!(most["write_trace"] > 256, "the paint shows nothing");
    most.retain(|_, bytes| *bytes > 1024);
    assert!(most.is_empty(), "{most:?}");
    Ok(())
}

#[test]
fn calls_take_little_stack_on_arm() -> Result<()> {
    check(Arch::Aarch64, Profile::Release)
}

#[test]
fn calls_take_little_stack_on_x86() -> Result<()> {
    check(Arch::X86_64, Profile::Release)
}

#[test]
#[ignore = "slow: it builds the guests in another profile"]
fn calls_take_little_stack_in_an_unoptimised_arm_kernel() -> Result<()> {
    check(Arch::Aarch64, Profile::Debug)
}

#[test]
#[ignore = "slow: it builds the guests in another profile"]
fn calls_take_little_stack_in_an_unoptimised_x86_kernel() -> Result<()> {
    check(Arch::X86_64, Profile::Debug)
}
