//! `spin ROUNDS [FRAMES]`: a Linux program that spends three quarters of `2 * ROUNDS` instructions
//! in `heavy` and one in `light`, under `FRAMES` more callers. It prints how long that took.

use std::hint::black_box;

#[inline(always)]
fn spin<const MARK: u32>(rounds: u64) {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it changes one register and the flags.
    unsafe {
        std::arch::asm!("2: subs {0}, {0}, #1", "b.ne 2b // {1}", inout(reg) rounds => _, const MARK);
    }
    #[cfg(not(target_arch = "aarch64"))]
    (0..rounds).for_each(|round| _ = black_box((round, MARK)));
}

#[inline(never)]
fn heavy(rounds: u64) {
    spin::<1>(rounds);
}

#[inline(never)]
fn light(rounds: u64) {
    spin::<2>(rounds);
}

#[inline(never)]
fn split(rounds: u64, frames: u64) {
    if frames == 0 {
        heavy(rounds / 4 * 3);
        light(rounds / 4);
    } else {
        split(rounds, frames - 1);
    }
    black_box(());
}

fn main() {
    let number = |index| std::env::args().nth(index).map_or(0, |text| text.parse().expect("a number"));
    let (rounds, frames, began) = (number(1), number(2), std::time::Instant::now());
    split(rounds, frames);
    eprintln!("nanoseconds={}", began.elapsed().as_nanos());
}
