//! The stack walkers, on stacks that are laid out by hand and on garbage.

use perfmon_core::record::{Address, CutCause, Data};
use perfmon_core::unwind::{CallStack, FramePointers, Memory, Registers, StackBounds, Unwind};
use perfmon_core::{BufferMode, Context, Flags, Profiler, Timer};

use crate::{clock, config, rounds};

const WORD: usize = size_of::<usize>();
const DEPTH: u32 = 8;

#[derive(Debug, Default, PartialEq)]
struct Walked {
    frames: Vec<u64>,
    cut: Option<CutCause>,
    link: Option<u64>,
    top: Vec<u64>,
    user_link: Option<u64>,
    user_top: Vec<u64>,
}

/// What a sample holds of `stack`.
fn walk(stack: impl Unwind) -> Walked {
    thread_local! {
        static PROFILER: &'static Profiler = {
            let profiler = Box::leak(Box::new(Profiler::new()));
            let memory = vec![0; Profiler::bytes_needed::<Timer>(1, 1)].leak();
            profiler.lend(Timer::new(clock, || 1000), 1, memory).unwrap();
            // Miri would report a leak if nothing led to it at the end.
            static KEPT: std::sync::Mutex<Vec<&Profiler>> = std::sync::Mutex::new(Vec::new());
            KEPT.lock().unwrap().push(profiler);
            profiler
        };
    }
    let (profiler, mut config) =
        (PROFILER.with(|its| *its), config(BufferMode::Linear, Flags::STACK));
    config.set_stack_depth(DEPTH).unwrap();
    profiler.create(&config).unwrap();
    profiler.start(0).unwrap();
    profiler.tick(0, Context::new(1).stack(stack));
    profiler.stop(0);
    let mut walked = None;
    profiler.for_each_record(0, |record| {
        if let Data::Sample(sample) = record.data {
            let stack = sample.stack;
            let numbers = |words: &[Address]| words.iter().map(|word| word.get()).collect();
            walked = Some(Walked {
                frames: numbers(stack.frames),
                cut: stack.cut_short.then_some(stack.cause),
                link: stack.link,
                top: numbers(stack.top),
                user_link: stack.user_link,
                user_top: numbers(stack.user_top),
            });
        }
    });
    walked.unwrap()
}

/// Memory that holds two words at each of these addresses, and nothing else.
fn memory(pairs: &[(usize, [usize; 2])]) -> impl Fn(usize) -> Option<usize> + use<> {
    let pairs = pairs.to_vec();
    move |address| {
        assert!(address.is_multiple_of(WORD));
        pairs.iter().find_map(|(at, words)| words.get(address.wrapping_sub(*at) / WORD).copied())
    }
}

/// The frames and the cut of an AArch64 chain that starts at `first`.
fn chain(first: usize, records: &[(usize, [usize; 2])]) -> (Vec<u64>, Option<CutCause>) {
    let walked = walk(CallStack::new(Registers::aarch64(first, 0), Memory::Read(&memory(records))));
    (walked.frames, walked.cut)
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn x86_gives_the_words_at_the_stack_pointer_and_the_others_their_link_register() {
    let read = memory(&[(0x8000, [1, 2]), (0x8000 + 2 * WORD, [3, 4]), (0x9000, [0, 0xa])]);
    let from = |registers| walk(CallStack::new(registers, Memory::Read(&read)));
    let whole = || Walked { frames: vec![0xa], ..Walked::default() };
    assert_eq!(from(Registers::x86(0x9000, 0x8000)), Walked { top: vec![1, 2, 3, 4], ..whole() });
    assert_eq!(from(Registers::x86(0x9000, 0x8000 + 3 * WORD)), Walked { top: vec![4], ..whole() });
    assert_eq!(from(Registers::aarch64(0x9000, 7)), Walked { link: Some(7), ..whole() });
    assert_eq!(from(Registers::riscv(0x9000 + 2 * WORD, 7)), Walked { link: Some(7), ..whole() });
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn a_cut_has_its_cause() {
    use CutCause::{Bounds, Depth, NoFramePointer};
    for (caller, cause) in [(0x9000, Bounds), (0x8001, NoFramePointer), (64, NoFramePointer)] {
        let records = [(0x8000, [caller, 0xa])];
        assert_eq!(chain(0x8000, &records), (vec![0xa], Some(cause)));
        let read = memory(&records);
        let inline = FramePointers::new(0x8000, |at: usize| {
            at.is_multiple_of(WORD).then(|| Some([read(at)?, read(at + WORD)?]))?
        });
        assert_eq!(walk(inline).cut, Some(cause));
    }
    assert_eq!(chain(0, &[]), (vec![], Some(NoFramePointer)));

    let deep = |frames: usize| {
        let at = |index| if index < frames { 0x8000 + 16 * index } else { 0 };
        chain(0x8000, &(0..frames).map(|index| (at(index), [at(index + 1), 9])).collect::<Vec<_>>())
    };
    assert_eq!([deep(8), deep(9)], [(vec![9; 8], None), (vec![9; 8], Some(Depth))]);

    // On x86 the stack pointer shows that the bounds are right, and the frame pointer is not.
    let read = memory(&[(0x8000, [1, 2])]);
    let cut = |rsp| walk(CallStack::new(Registers::x86(0x5000, rsp), Memory::Read(&read))).cut;
    assert_eq!([cut(0x8000), cut(0x4ff0)], [Some(NoFramePointer), Some(Bounds)]);
}

#[test]
fn a_chain_may_fall_to_another_stack_but_not_go_round() {
    let records = |last| [(0x8000, [0x8100, 1]), (0x8100, [0x4000, 2]), (0x4000, [last, 3])];
    assert_eq!(chain(0x8000, &records(0)), (vec![1, 2, 3], None));
    assert_eq!(chain(0x8000, &records(0x4000)), (vec![1, 2, 3], Some(CutCause::NoFramePointer)));
    assert_eq!(chain(0x8000, &records(0x8000)).1, Some(CutCause::NoFramePointer));
}

#[test]
fn a_gcc_leaf_record_on_risc_v_is_passed_over() {
    let below = |frame: usize| frame - 2 * WORD;
    // One return address is aligned, above the stack and readable, as a frame pointer is.
    let code = (below(0xc000), [0x1357_9bdf, 0x0246_8ace]);
    let callers = [(below(0x8100), [0x8200, 0xc000]), (below(0x8200), [0, 0xb]), code];
    let read = memory(&[&callers[..], &[(below(0x8000), [0xdead, 0x8100])]].concat());
    for first in [0x8000, 0x8100] {
        assert_eq!(
            walk(CallStack::new(Registers::riscv(first, 0xa), Memory::Read(&read))),
            Walked { frames: vec![0xc000, 0xb], link: Some(0xa), ..Walked::default() }
        );
    }
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn a_return_address_that_only_looks_like_a_risc_v_frame_is_kept() {
    let below = |frame: usize| frame - 2 * WORD;
    // What the code there holds leads nowhere, or to a place that no frame can have.
    for (address, word) in [(0xc000, 0xd000), (0xc000, 0x8008), (0x8000, 0)] {
        let read =
            memory(&[(below(0x8000), [0, address]), (0x8000, [0, 0]), (below(0xc000), [word, 0])]);
        let walked = walk(CallStack::new(Registers::riscv(0x8000, 0), Memory::Read(&read)));
        assert_eq!(walked.frames, [address as u64]);
    }
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn a_walker_that_is_missing_gives_a_cut_stack() {
    let stack = FramePointers::new(0x8000, |_| Some([0, 0xa]));
    assert_eq!(walk(Some(stack)).frames, [0xa]);
    assert_eq!(walk(None::<CallStack<'_>>).cut, Some(CutCause::Unknown));
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn the_kernels_part_ends_however_its_entry_code_treats_the_frame_pointer() {
    let user_memory = memory(&[(0x2000, [0, 0xd]), (0x1000, [5, 6])]);
    let zeroed = [(0x8000, [0, 0xa])];
    let left = [(0x8000, [0x2000, 0xa])];
    let pushed = [(0x8000, [0x8100, 0xa]), (0x8100, [0x2000, 0xc])];
    for records in [&zeroed[..], &left, &pushed] {
        let kernel_memory = memory(records);
        let stack = |kernel, user| {
            let kernel = CallStack::new(kernel, Memory::Read(&kernel_memory));
            walk(kernel.then_user(0xc, user, Memory::Read(&user_memory)))
        };
        let whole = || Walked { frames: vec![0xa, 0xc, 0xd], ..Walked::default() };
        assert_eq!(
            stack(Registers::aarch64(0x8000, 7), Registers::aarch64(0x2000, 8)),
            Walked { link: Some(7), user_link: Some(8), ..whole() }
        );
        assert_eq!(
            stack(Registers::x86(0x8000, 0x7000), Registers::x86(0x2000, 0x1000)),
            Walked { user_top: vec![5, 6], ..whole() }
        );
        // In the entry's first instructions, every register is still the user's.
        assert_eq!(
            stack(Registers::aarch64(0x2000, 8), Registers::aarch64(0x2000, 8)),
            Walked { frames: vec![0xc, 0xd], user_link: Some(8), ..Walked::default() }
        );
    }
}

#[test]
fn frame_pointers_keep_the_users_link_register() {
    let from = |link| FramePointers::new(0x8000, |_| Some([0, 0xa])).link(link);
    let walked = walk(from(7).then_user(0xc, from(8)));
    assert_eq!(
        (walked.frames, walked.link, walked.user_link),
        (vec![0xa, 0xc, 0xa], Some(7), Some(8))
    );
}

#[test]
fn garbage_is_read_only_inside_the_bounds() {
    const WORDS: usize = 16;
    const OUTSIDE: usize = 0x0bad;
    let mut random = fastrand::Rng::with_seed(15);
    let mut words = [OUTSIDE; WORDS + 2];
    let base = words.as_mut_ptr();
    let at = |index: usize| base.wrapping_add(index).expose_provenance();
    for _ in 0..rounds(3000, 1) {
        let mut garbage = || match random.u8(..8) {
            0 => [0, 1, usize::MAX, usize::MAX - WORD + 1, WORD][random.usize(..5)],
            1 => at(random.usize(..WORDS)) + 1,
            _ => at(random.usize(..WORDS + 3)),
        };
        #[allow(unsafe_code)]
        // SAFETY: the array outlives every use, and is reached through `base` alone.
        let [all, low, high] = unsafe {
            (1..=WORDS).for_each(|index| base.add(index).write(garbage()));
            [1..WORDS + 1, 1..7, 7..WORDS + 1]
                .map(|its| StackBounds::new(at(its.start)..at(its.end)))
        };
        assert!(all.word(at(1)).is_some() && all.word(at(WORDS)).is_some());
        for registers in [Registers::aarch64, Registers::x86, Registers::riscv] {
            let (kernel, user) = (registers(garbage(), garbage()), registers(garbage(), garbage()));
            let from = |memory| walk(CallStack::new(kernel, memory).then_user(1, user, memory));
            let (halves, read) = ([low, high], |address| all.word(address));
            let [walked, others @ ..] =
                [Memory::Bounds(all), Memory::Stacks(&halves), Memory::Read(&read)].map(from);
            assert!(others.iter().all(|other| *other == walked), "{walked:x?} and {others:x?}");
            assert!(
                ![walked.frames, walked.top, walked.user_top].concat().contains(&(OUTSIDE as u64))
            );
        }
    }
}
