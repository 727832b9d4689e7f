//! Prints how long Linux takes to `read` a counter of instructions, in nanoseconds.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

const PERF_EVENT_OPEN: i64 = 241;
const READS: u32 = 10_000;

unsafe extern "C" {
    fn syscall(number: i64, ...) -> i64;
}

fn main() -> std::io::Result<()> {
    // A hardware event in an attribute of 64 bytes, and its number.
    let attribute: [u64; 8] = [64 << 32, 1, 0, 0, 0, 0, 0, 0];
    // SAFETY: the kernel reads the attribute alone.
    let descriptor = unsafe { syscall(PERF_EVENT_OPEN, &raw const attribute, 0_i64, -1_i64, -1_i64, 0_i64) };
    assert!(descriptor >= 0, "{}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new.
    let mut counter = unsafe { File::from_raw_fd(descriptor as i32) };
    let began = std::time::Instant::now();
    (0..READS).try_for_each(|_| counter.read_exact(&mut [0; 8]))?;
    println!("nanoseconds={}", (began.elapsed() / READS).as_nanos());
    Ok(())
}
