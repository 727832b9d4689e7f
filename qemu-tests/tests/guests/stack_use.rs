//! No call may need more than 1 KiB of stack, so that a kernel with 4 KiB can make any.

use std::collections::BTreeMap;

use anyhow::Result;
use perfmon_qemu_tests::build::{self, Profile};
use perfmon_qemu_tests::qemu::{Arch, Machine};

const CALLS: &str = "config create declare_alias declare_idle declare_image declare_kernel drain \
    drain_poll exec exit for_each_record fork gauge lend marker name_task poll properties reclaim \
    resume self_test self_test_masking space_available start start_all stop stop_all switch_task \
    trace_bytes trace_bytes_read with_event write_text write_trace";

/// On x86 these miss the limit, and are held to 2 KiB. The ones that start a CPU have copies of its
/// probed state on the stack, and `with_event` has one of its result.
const OVER_ON_X86: [&str; 7] =
    ["poll", "resume", "self_test", "self_test_masking", "start", "start_all", "with_event"];

/// So are these in an unoptimised kernel, where less is inlined.
const OVER_UNOPTIMISED: [&str; 2] = ["self_test", "self_test_masking"];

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
    let is_over = |call| {
        arch == Arch::X86_64 && OVER_ON_X86.contains(&call)
            || matches!(profile, Profile::Debug) && OVER_UNOPTIMISED.contains(&call)
    };
    most.retain(|call, bytes| *bytes > if is_over(*call) { 2048 } else { 1024 });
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
fn calls_take_little_stack_in_an_unoptimised_arm_kernel() -> Result<()> {
    check(Arch::Aarch64, Profile::Debug)
}

#[test]
fn calls_take_little_stack_in_an_unoptimised_x86_kernel() -> Result<()> {
    check(Arch::X86_64, Profile::Debug)
}
