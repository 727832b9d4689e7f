//! A scheduler on two CPUs that keeps to a timetable, so that every wait and span is known.
//!
//! Each of 20 rounds takes ten units of 200 µs:
//!
//! ```text
//! unit      0    1    2    3    4    5    6    7    8    9
//! CPU 0     reader    cruncher                 idle
//! CPU 1     idle                          reader    idle
//! reader    running   on the disk    woken running  lock woken
//! ```
//!
//! QEMU's `-append` line takes `mode=flight`, `pages=N` and `slow=N`, which stretches the lookups.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use board::{Source, Trap, Verdict, console};
use perfmon_core::unwind::Memory;
use perfmon_core::{BufferMode, Config, Context, Event, Flags, Format, Label, Leaving, Profiler};

static PROFILER: Profiler = Profiler::new();
static START: AtomicU64 = AtomicU64::new(0);

const SYSCALL: Label = Label(0);
const IRQ: Label = Label(1);
const LOOKUP: Label = Label(2);
const DISK: Label = Label(3);
const INODE_LOCK: Label = Label(4);
const BYTES: Label = Label(200);

const IDLE: u64 = 0;
const READER: u64 = 1;
const CRUNCHER: u64 = 2;
const READ: u32 = 63;
const ROUNDS: u64 = 20;
const UNIT_MICROS: u64 = 200;

board::kernel! { main: main, overflow: on_overflow, tick: |_| {} }

fn on_overflow(trap: Trap) {
    PROFILER.interrupt(board::cpu(), trap.context().stack(trap.frames(board::stacks(0))));
}

fn main() -> Verdict {
    let pages = board::number("pages", 256);
    let memory = &mut board::spare_memory()[..Profiler::bytes_needed::<Source>(2, pages)];
    PROFILER.lend(board::source(), 2, memory)?;
    let mut config = Config::with_event(Event::Cycles, 100_003, Flags::STACK)?;
    config.add_event(Event::Own(BYTES), 1000, Flags::STACK)?;
    if board::option("mode") == Some("flight") {
        config.set_buffer_mode(BufferMode::Flight);
    }
    PROFILER.create(&config)?;
    PROFILER.declare_kernel(0, board::build_id())?;
    PROFILER.declare_label(SYSCALL, "syscall")?;
    for (label, name) in [
        (IRQ, "irq"),
        (LOOKUP, "lookup"),
        (DISK, "disk"),
        (INODE_LOCK, "inode lock"),
        (BYTES, "bytes"),
    ] {
        PROFILER.declare_label(label, name)?;
    }
    PROFILER.declare_idle(IDLE)?;
    PROFILER.name_task(0, READER, "reader")?;
    PROFILER.name_task(0, CRUNCHER, "cruncher")?;
    START.store(board::now() + ticks(2000), SeqCst);
    board::on_cpus(2, schedule)?;
    PROFILER.write_trace(Format::Text, console::send);
    Ok(())
}

fn schedule(cpu: usize) -> Verdict {
    board::enable_overflow_interrupt();
    PROFILER.switch_task(cpu, IDLE);
    PROFILER.start(cpu)?;
    for round in 0..ROUNDS {
        let at = |unit| idle_until(time_of(round, unit));
        if cpu == 0 {
            at(0);
            PROFILER.switch_task(cpu, READER);
            PROFILER.begin_span(cpu, SYSCALL, READ);
            prepare_request(time_of(round, 2));
            wait_for_disk(cpu, CRUNCHER);
            crunch(cpu, round);
            preempt(cpu, IDLE);
            allocate_for_a_round(cpu);
        } else {
            at(5);
            PROFILER.begin_span(cpu, IRQ, 33);
            PROFILER.wake_task(cpu, READER);
            PROFILER.end_span(cpu, IRQ);
            at(6);
            PROFILER.switch_task(cpu, READER);
            copy_result(time_of(round, 8));
            PROFILER.end_span(cpu, SYSCALL);
            wait_for_lock(cpu, IDLE);
            at(9);
            PROFILER.wake_task(cpu, READER);
        }
    }
    idle_until(time_of(ROUNDS, 1));
    PROFILER.stop(cpu);
    Ok(())
}

fn ticks(micros: u64) -> u64 {
    micros * board::ticks_per_second() / 1_000_000
}

fn time_of(round: u64, unit: u64) -> u64 {
    START.load(SeqCst) + ticks((round * 10 + unit) * UNIT_MICROS)
}

/// QEMU runs the other CPU each time that this relaxes. `MARK` keeps the callers from being merged.
#[inline(always)]
fn until<const MARK: u32>(time: u64) {
    while board::now() < time {
        board::spin::<MARK>(20);
        board::relax();
    }
}

#[inline(never)]
fn idle_until(time: u64) {
    until::<1>(time);
}

#[inline(never)]
fn prepare_request(time: u64) {
    until::<2>(time);
}

#[inline(never)]
fn copy_result(time: u64) {
    until::<3>(time);
}

/// Over all rounds, the lookups take each of 1 to 100 µs once.
#[inline(never)]
fn crunch(cpu: usize, round: u64) {
    for lookup in 0..5 {
        let micros = (lookup * ROUNDS + round + 1) * board::number("slow", 1) as u64;
        PROFILER.begin_span(cpu, LOOKUP, 0);
        until::<4>(board::now() + ticks(micros));
        PROFILER.end_span(cpu, LOOKUP);
    }
    until::<5>(time_of(round, 7));
}

#[inline(never)]
fn wait_for_disk(cpu: usize, next: u64) {
    let stacks = Memory::Bounds(board::stacks(0));
    PROFILER.leave_cpu(cpu, Leaving::Blocked(DISK), Context::here(stacks));
    PROFILER.switch_task(cpu, next);
}

#[inline(never)]
fn wait_for_lock(cpu: usize, next: u64) {
    let stacks = Memory::Bounds(board::stacks(0));
    PROFILER.leave_cpu(cpu, Leaving::Blocked(INODE_LOCK), Context::here(stacks));
    PROFILER.switch_task(cpu, next);
}

#[inline(never)]
fn preempt(cpu: usize, next: u64) {
    let stacks = Memory::Bounds(board::stacks(0));
    PROFILER.leave_cpu(cpu, Leaving::Runnable, Context::here(stacks));
    PROFILER.switch_task(cpu, next);
}

/// Each pass allocates exactly one period, which a sampler with a fixed step would fall in with.
#[inline(never)]
fn allocate_for_a_round(cpu: usize) {
    for _ in 0..150 {
        new_buffer(cpu);
        new_nodes(cpu);
        board::relax();
    }
}

#[inline(never)]
fn new_buffer(cpu: usize) {
    allocate(cpu, 800);
    board::spin::<6>(1);
}

#[inline(never)]
fn new_nodes(cpu: usize) {
    (0..4).for_each(|_| allocate(cpu, 50));
    board::spin::<7>(1);
}

#[inline(never)]
fn allocate(cpu: usize, size: u64) {
    let stacks = Memory::Bounds(board::stacks(0));
    PROFILER.count_event(cpu, BYTES, size, size, Context::here(stacks));
}
