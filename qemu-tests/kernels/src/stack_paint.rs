//! Measures how much stack some code uses, by what it overwrites.

const PATTERN: usize = 0x5a5a_a5a5_5a5a_a5a5;
const WORDS: usize = 4096;
/// Leaves room for the frames of these functions and of an unoptimised build's helpers.
const MARGIN_WORDS: usize = 32;

pub struct StackPaint {
    /// Where the caller's stack pointer was.
    top: usize,
}

impl StackPaint {
    /// Paints the stack under the caller's frame. Less than 256 bytes of use reads as 256.
    #[inline(always)]
    pub fn apply() -> Self {
        let paint = Self { top: stack_pointer() };
        paint.renew();
        paint
    }

    /// Forgets what has been used under the caller's frame, which may be a deeper one by now.
    #[inline(always)]
    pub fn renew(&self) {
        let mut depth = self.top.saturating_sub(stack_pointer()) / 8 + MARGIN_WORDS + 1;
        while depth < WORDS {
            // SAFETY: this is unused stack, of which there is four times as much.
            unsafe { ((self.top - 8 * depth) as *mut usize).write_volatile(PATTERN) };
            depth += 1;
        }
    }

    #[inline(always)]
    pub fn bytes_used(self) -> usize {
        let mut depth = WORDS - 1;
        while depth > MARGIN_WORDS
            // SAFETY: `apply` has written there.
            && unsafe { ((self.top - 8 * depth) as *const usize).read_volatile() } == PATTERN
        {
            depth -= 1;
        }
        8 * depth
    }
}

#[inline(always)]
fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe {
        core::cfg_select! {
            target_arch = "x86_64" => core::arch::asm!("mov {}, rsp", out(reg) pointer),
            target_arch = "aarch64" => core::arch::asm!("mov {}, sp", out(reg) pointer),
            _ => core::arch::asm!("mv {}, sp", out(reg) pointer),
        }
    }
    pointer
}
