//! The HPET's registers, as the IA-PC HPET specification gives them. Only the low 32 bits of the
//! counter are used, because most comparators have no more.

use super::Mmio;

const CAPABILITIES: usize = 0x00;
const FEMTOSECONDS_PER_COUNT: usize = 0x04;
const CONFIGURATION: usize = 0x10;
const COUNTER: usize = 0xf0;
const COUNTER_ENABLE: u32 = 1 << 0;

const TIMER_CONFIGURATION: usize = 0x100;
const TIMER_COMPARATOR: usize = 0x108;
const TIMER_MESSAGE_DATA: usize = 0x110;
const TIMER_MESSAGE_ADDRESS: usize = 0x114;
const TIMER_STRIDE: usize = 0x20;

const LEVEL_TRIGGERED: u32 = 1 << 1;
const INTERRUPT_ENABLE: u32 = 1 << 2;
const PERIODIC: u32 = 1 << 3;
const MODE_32_BIT: u32 = 1 << 8;
const FSB_ENABLE: u32 = 1 << 14;

/// Timers 0 and 1 can stand in for the PIT and the RTC, so they are left to the kernel.
const FIRST_SPARE_TIMER: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Hpet(pub Mmio);

impl Hpet {
    /// The counter's rate, or `None` if this is no HPET.
    pub fn counts_per_second(self) -> Option<u32> {
        let (revision, period) =
            (self.0.read(CAPABILITIES) as u8, self.0.read(FEMTOSECONDS_PER_COUNT));
        // The specification asks for 10 MHz or more. Above 1 GHz, 32 bits would wrap too soon.
        (revision != 0 && (1_000_000..=100_000_000).contains(&period))
            .then(|| (1_000_000_000_000_000 / u64::from(period)) as u32)
    }

    /// Lets the counter run on from where it is, and says whether it does.
    pub fn start_counter(self) -> bool {
        self.0.write(CONFIGURATION, self.0.read(CONFIGURATION) | COUNTER_ENABLE);
        let first = self.now();
        (0..10_000).any(|_| self.now() != first)
    }

    pub fn now(self) -> u32 {
        self.0.read(COUNTER)
    }

    pub fn timer(self, number: usize) -> Timer {
        Timer(self.0.offset(number.wrapping_mul(TIMER_STRIDE)))
    }

    /// The number of the last timer that is not in use and can send a message.
    pub fn spare_timer(self) -> Option<usize> {
        let last = (self.0.read(CAPABILITIES) >> 8 & 0x1f) as usize;
        (FIRST_SPARE_TIMER..=last).rev().find(|&number| self.timer(number).is_spare())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Timer(Mmio);

impl Timer {
    /// It tries the enable bit, because QEMU sends messages but leaves the capability bit clear.
    fn is_spare(self) -> bool {
        let found = self.0.read(TIMER_CONFIGURATION);
        if found & INTERRUPT_ENABLE != 0 {
            return false;
        }
        self.0.write(TIMER_CONFIGURATION, found | FSB_ENABLE);
        let sends_messages = self.0.read(TIMER_CONFIGURATION) & FSB_ENABLE != 0;
        self.0.write(TIMER_CONFIGURATION, found);
        sends_messages
    }

    /// Makes it send a message when the counter reaches `deadline`, and each one that is set later.
    pub fn enable(self, address: u32, data: u32, deadline: u32) {
        let kept = self.0.read(TIMER_CONFIGURATION) & !(LEVEL_TRIGGERED | PERIODIC);
        let one_shot = kept | MODE_32_BIT | FSB_ENABLE;
        self.0.write(TIMER_CONFIGURATION, one_shot);
        self.0.write(TIMER_MESSAGE_ADDRESS, address);
        self.0.write(TIMER_MESSAGE_DATA, data);
        self.set_deadline(deadline);
        self.0.write(TIMER_CONFIGURATION, one_shot | INTERRUPT_ENABLE);
    }

    pub fn set_deadline(self, deadline: u32) {
        self.0.write(TIMER_COMPARATOR, deadline);
    }

    pub fn disable(self) {
        let configuration = self.0.read(TIMER_CONFIGURATION) & !INTERRUPT_ENABLE;
        // In two steps, so that it is never enabled on a pin.
        self.0.write(TIMER_CONFIGURATION, configuration);
        self.0.write(TIMER_CONFIGURATION, configuration & !(MODE_32_BIT | FSB_ENABLE));
    }
}
