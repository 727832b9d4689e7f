//! 32-bit Arm, whose programs are named and whose code is not read.

use perfmon_core::record::Arch;

#[cfg(feature = "cli")]
use super::facts::Code;
use super::facts::{Architecture, Wiring};

pub const ARM: Architecture = Architecture {
    arch: Arch::Arm,
    family: Arch::Aarch64,
    is_called: |machine| machine.starts_with(b"arm") && machine != b"arm64",
    perf_registers: None,
    wiring: Wiring::UNKNOWN,
    stub: None,
    #[cfg(feature = "cli")]
    code: Code { machine: object::Architecture::Arm, mode_bits: 1, ..Code::UNKNOWN },
};
