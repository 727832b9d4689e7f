//! The work of the guide's kernels: three quarters in `heavy`, and one in `light`.

#[cfg(target_arch = "riscv32")]
use crate::board;

pub fn work() {
    heavy();
    light();
    core::hint::black_box(());
}

#[inline(never)]
fn heavy() {
    board::spin::<1>(15_000_000);
}

#[inline(never)]
fn light() {
    board::spin::<2>(5_000_000);
}
