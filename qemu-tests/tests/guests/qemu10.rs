//! The newer QEMU boots the guests of every architecture.

use anyhow::Result;
use perfmon_qemu_tests::command::text;
use perfmon_qemu_tests::qemu::{Arch, Machine};
use perfmon_qemu_tests::{assert_near, qemu10};

#[test]
#[ignore = "needs QEMU 10"]
fn a_guest_of_each_architecture_is_profiled() -> Result<()> {
    let guests = [
        (Arch::Aarch64, "minimal-arm", "heavy", 75),
        (Arch::X86_64, "minimal-x86", "heavy", 75),
        (Arch::Riscv64, "masked-riscv", "unmasked", 60),
    ];
    for (arch, guest, function, share) in guests {
        let machine = Machine::new(arch, guest, "")?.on_qemu_10();
        assert!(text(machine.command().arg("--version"))?.contains("version 10."));
        let report = machine.run()?.report(&[])?;
        // A function may run both in the kernel and in a user program.
        let rows = report.list("functions").filter(|row| row.name().ends_with(function));
        let samples: u64 = rows.map(|row| row.number("self")).sum();
        assert_near!(100 * samples / report.number("samples"), share, 2);
    }
    assert!(qemu10::opensbi().is_file());
    Ok(())
}
