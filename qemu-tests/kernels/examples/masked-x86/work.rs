//! One round of each known workload. The sampling period is 100,000 instructions.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::planted::{long_masked, short_masked, unmasked};

/// In rounds of a planted function.
const PERIOD: u64 = 50_000;

static TICK_ROUNDS: AtomicU64 = AtomicU64::new(0);

pub fn named(name: &str) -> fn() {
    match name {
        "planted" => planted,
        "long" => || {
            unmasked(7 * PERIOD + 1_237);
            under_cli(long);
        },
        "short" => || (0..30).for_each(|_| short_stretch(under_cli)),
        "system-calls" => || board::run_in_user_mode(empty_system_calls),
        "idle" => || {
            board::wait_for_interrupt();
            short_stretch(under_cli);
        },
        "tick" => {
            // A fifth of the 1,000,000,000 instructions in a second.
            TICK_ROUNDS.store(100_000_000 / board::number("ticks", 1000) as u64, Relaxed);
            || unmasked(24 * PERIOD)
        }
        _ => panic!("no work is called {name}"),
    }
}

#[inline(never)]
pub fn tick_handler() {
    if let rounds @ 1.. = TICK_ROUNDS.load(Relaxed) {
        board::spin::<20>(rounds);
    }
}

/// 18 periods unmasked, 9 in long masked stretches and 3 in short ones.
fn planted() {
    for masked in [under_cli, in_system_call, board::run_in_irq_handler] {
        masked(long);
        (0..10).for_each(|_| short_stretch(masked));
    }
}

fn short_stretch(masked: fn(extern "C" fn())) {
    unmasked(6 * PERIOD / 10);
    masked(short);
}

extern "C" fn long() {
    long_masked(3 * PERIOD);
}

extern "C" fn short() {
    short_masked(PERIOD / 10);
}

fn under_cli(work: extern "C" fn()) {
    board::mask_interrupts();
    work();
    board::unmask_interrupts();
}

fn in_system_call(work: extern "C" fn()) {
    extern "C" fn call_long() {
        board::masked_system_call(long);
    }
    extern "C" fn call_short() {
        board::masked_system_call(short);
    }
    let is_long = core::ptr::fn_addr_eq(work, long as extern "C" fn());
    board::run_in_user_mode(if is_long { call_long } else { call_short });
}

/// Most of this is the entry and the exit, where the stack and GS are the user's.
extern "C" fn empty_system_calls() {
    extern "C" fn nothing() {}
    (0..10_000).for_each(|_| board::masked_system_call(nothing));
}
