//! Tests that boot a guest with a known workload, and check what `perfmon` says of its trace.

mod arm;
mod capture;
mod costs;
mod x86;

use anyhow::Result;
use perfmon_qemu_tests::qemu::{Arch, Machine};

/// The scenario kernel on Arm. See `kernels/examples/scenario` for its options.
fn arm(options: &str) -> Result<Machine> {
    Machine::new(Arch::Aarch64, "scenario", options)
}
