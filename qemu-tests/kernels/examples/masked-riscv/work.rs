//! The planted work. Of each round's ten periods, six are unmasked, three are one masked stretch,
//! and one is ten masked stretches.

use core::hint::black_box;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use board::{MAX_CPUS, cpu};

use crate::planted::{long_masked, short_masked, unmasked};
use crate::sampling::PERIOD;

/// Spins in a tenth of a period, at one instruction a nanosecond.
const TENTH: u64 = PERIOD * (1_000_000_000 / board::ticks_per_second()) / 2 / 10;

pub static LONG: AtomicBool = AtomicBool::new(false);
pub static SHORT: AtomicBool = AtomicBool::new(false);

/// The short stretches that each hart has yet to run, in its tick handler or outside it.
static OWED: [AtomicU64; MAX_CPUS] = [const { AtomicU64::new(0) }; MAX_CPUS];
/// How many of them tick handlers ran.
pub static IN_HANDLER: AtomicU64 = AtomicU64::new(0);

#[inline(never)]
pub fn with_interrupts_masked(work: &mut dyn FnMut()) {
    board::mask_interrupts();
    work();
    board::unmask_interrupts();
}

#[inline(never)]
pub fn busy(rounds: usize) {
    let mut random = board::now() as u32;
    for round in 0..rounds {
        OWED[cpu()].store(if SHORT.load(Relaxed) { 10 } else { 0 }, Relaxed);
        board::run_in_user_mode(if round % 2 == 0 { user_long } else { user_short });
        // Uneven gaps keep the work out of step with both ticks.
        for _ in 0..10 {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            unmasked(TENTH + u64::from(random >> 8) % (4 * TENTH));
            short_stretch();
        }
        if round % 2 != 0 {
            long_stretch();
        }
    }
}

/// Sleeps between ticks, and works for about a twentieth of the time.
#[inline(never)]
pub fn idle(rounds: usize) {
    for _ in 0..rounds / 10 {
        unmasked(50 * TENTH);
        let end = board::now() + 95 * PERIOD;
        while board::now() < end {
            board::wait_for_interrupt();
        }
    }
}

#[inline(never)]
pub fn tick_work() {
    IN_HANDLER.fetch_add(pay_short_stretch().into(), Relaxed);
}

fn pay_short_stretch() -> bool {
    let owed = OWED[cpu()].fetch_update(Relaxed, Relaxed, |owed| owed.checked_sub(1)).is_ok();
    if owed {
        short_masked(TENTH);
    }
    owed
}

#[inline(never)]
extern "C" fn short_stretch() {
    with_interrupts_masked(&mut || _ = pay_short_stretch());
}

#[inline(never)]
extern "C" fn long_stretch() {
    if LONG.load(Relaxed) {
        with_interrupts_masked(&mut || long_masked(30 * TENTH));
    }
}

#[inline(never)]
extern "C" fn user_long() {
    user_work();
    board::system_call(long_stretch);
}

#[inline(never)]
extern "C" fn user_short() {
    user_work();
    (0..4).for_each(|_| board::system_call(short_stretch));
}

#[inline(never)]
fn user_work() {
    unmasked(30 * TENTH);
    // Keeps the call from becoming a jump.
    black_box(());
}
