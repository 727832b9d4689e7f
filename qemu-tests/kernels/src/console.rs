//! The serial port, shared by all CPUs.

use core::fmt::{self, Write};

use crate::arch::put_byte;

static LOCK: spin::mutex::SpinMutex<()> = spin::mutex::SpinMutex::new(());

struct Port;

impl Write for Port {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        send_unlocked(text.as_bytes());
        Ok(())
    }
}

/// Sends `bytes` with no other CPU's in between.
pub fn send(bytes: &[u8]) {
    let _held = LOCK.lock();
    send_unlocked(bytes);
}

/// Sends `bytes` whoever holds the port, as a panic has to.
pub fn send_unlocked(bytes: &[u8]) {
    bytes.iter().copied().for_each(put_byte);
}

pub fn write(text: fmt::Arguments<'_>) {
    let _held = LOCK.lock();
    write_unlocked(text);
}

pub fn write_unlocked(text: fmt::Arguments<'_>) {
    let _ = Port.write_fmt(text);
}

#[macro_export]
macro_rules! println {
    ($($argument:tt)*) => {
        $crate::console::write(format_args!("{}\n", format_args!($($argument)*)))
    };
}
