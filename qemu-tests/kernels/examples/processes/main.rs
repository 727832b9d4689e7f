//! A kernel with processes. On each CPU a shell forks, and its child execs a compiler and exits,
//! again and again under the same numbers. With `bare=1` the handler is not given the registers.

#![no_std]
#![no_main]

mod profiling;

use core::hint::black_box;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use board::{USER_OFFSET, Verdict, cpu, spin};
use profiling::PROFILER;

const CPUS: usize = 3;
const FORKS: usize = 100;
const ROUNDS: u64 = 250_000;
const SHELL: Process = Process { task: 100, space: 0x1000 };

struct Process {
    task: u64,
    space: u64,
}

struct Program {
    path: &'static str,
    range: Range<u64>,
    build_id: &'static [u8],
}

static SPACES: [AtomicU64; CPUS] = [const { AtomicU64::new(0) }; CPUS];
static IS_BARE: AtomicBool = AtomicBool::new(false);
static FINISHED: AtomicUsize = AtomicUsize::new(0);

board::kernel! {
    main: main,
    overflow: |trap| match IS_BARE.load(SeqCst) {
        true => profiling::on_bare_overflow(),
        false => profiling::on_overflow(trap),
    },
    tick: |_| profiling::on_timer(),
}

/// The board has one page table, so address spaces are only numbers.
fn current_space() -> u64 {
    SPACES[cpu()].load(SeqCst)
}

fn idle_task(cpu: usize) -> u64 {
    cpu as u64
}

/// Every program is the kernel's own file, in the mapping for user mode.
fn program(path: &'static str) -> Program {
    let Range { start, end } = board::image_range();
    Program { path, range: start + USER_OFFSET..end + USER_OFFSET, build_id: board::build_id() }
}

fn main() -> Verdict {
    IS_BARE.store(board::number("bare", 0) != 0, SeqCst);
    profiling::at_boot(board::spare_memory())?;
    profiling::on_exec(&SHELL, program("/bin/sh"));
    board::on_cpus(CPUS, run)
}

fn run(cpu: usize) -> Verdict {
    board::enable_overflow_interrupt();
    board::start_ticks(1000);
    profiling::on_switch(idle_task(cpu));
    if cpu == 0 {
        profiling::start()?;
        profiling::annotate(1234);
    }
    wait_until(|| PROFILER.is_started(cpu));
    (0..FORKS).for_each(|_| run_child(cpu));
    FINISHED.fetch_add(1, SeqCst);
    if cpu != 0 {
        wait_until(|| !PROFILER.is_started(cpu));
        return Ok(());
    }
    wait_until(|| FINISHED.load(SeqCst) == CPUS);
    profiling::stop_and_read(board::console::send)
}

fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        board::wait_for_interrupt();
    }
}

fn run_child(cpu: usize) {
    let child = Process { task: 101 + cpu as u64, space: 0x2000 << cpu };
    masked(|| {
        profiling::on_fork(&SHELL, &child);
        SPACES[cpu].store(child.space, SeqCst);
        profiling::on_switch(child.task);
    });
    board::run_in_user_mode(shell);
    masked(|| profiling::on_exec(&child, program("/bin/cc")));
    board::run_in_user_mode(compiler);
    masked(|| {
        profiling::on_switch(idle_task(cpu));
        profiling::on_reap(&child);
    });
    idle();
}

fn masked(work: impl FnOnce()) {
    board::mask_interrupts();
    work();
    board::unmask_interrupts();
}

#[inline(never)]
fn idle() {
    spin::<1>(ROUNDS);
}

#[inline(never)]
extern "C" fn shell() {
    spin::<2>(ROUNDS);
}

#[inline(never)]
extern "C" fn compiler() {
    spin::<3>(2 * ROUNDS);
    write_output();
    black_box(());
}

#[inline(never)]
fn write_output() {
    board::system_call(sys_write);
    black_box(());
}

#[inline(never)]
extern "C" fn sys_write() {
    spin::<4>(ROUNDS);
}
