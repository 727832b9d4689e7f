//! Three functions for a guest to plant in known shares. A round is two instructions. The guest
//! does the masking around them.

#[inline(never)]
pub fn unmasked(rounds: u64) {
    board::spin::<60>(rounds);
}

/// For stretches of several periods.
#[inline(never)]
pub fn long_masked(rounds: u64) {
    board::spin::<30>(rounds);
}

/// For stretches of a tenth of a period.
#[inline(never)]
pub fn short_masked(rounds: u64) {
    board::spin::<10>(rounds);
}
