//! The guest of known counts, by itself.

use anyhow::Result;
use perfmon_qemu_tests::command::text;
use perfmon_qemu_tests::counted::{Board, Guest, Truth};

#[test]
#[ignore = "needs GCC for the guests"]
fn the_guest_passes_and_its_threads_are_preempted_and_move() -> Result<()> {
    for board in Board::ALL {
        let (folder, guest) = (tempfile::tempdir()?, Guest { cpus: 2, ..Guest::new(board) });
        let console = text(&mut guest.build(&folder.path().join("kernel.elf"))?)?;
        assert!(Truth::of(&guest, &console)?.calls["on_tick"] > 1000, "{board:?}: {console}");
        assert!(console.contains("moves=32\n"), "{board:?}: {console}");
    }
    Ok(())
}
