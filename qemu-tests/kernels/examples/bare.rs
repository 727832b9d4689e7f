//! The minimal embedding's kernel without perfmon, to measure what that adds.

#![no_std]
#![no_main]

mod shared;

fn main() -> board::Verdict {
    board::enable_overflow_interrupt();
    shared::work();
    board::console::send(b"no trace\n");
    Ok(())
}

board::kernel! { main: main, overflow: |_| {}, tick: |_| {} }
