//! Spends nearly all of its time on one line, which is inlined twice over.

use std::arch::asm;

#[inline(always)]
fn mix(mut state: u64) -> u64 {
    unsafe { asm!(".rept 400", "nop", ".endr", "/* {0} */", inout(reg) state) }; // hot
    state
}

#[inline(always)]
fn round(state: u64) -> u64 {
    mix(state).rotate_left(3)
}

#[inline(never)]
fn work(rounds: u64) -> u64 {
    let mut state = 1;
    for _ in 0..rounds {
        state = round(state); // calls
    }
    state
}

fn main() {
    println!("{}", work(std::hint::black_box(8_000_000)));
}
