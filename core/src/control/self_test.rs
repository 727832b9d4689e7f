//! Finds out why no samples arrive.

use core::fmt;
use core::hint::black_box;

use super::engine::Engine;
use crate::error::Error;
use crate::format::buffer::decode::Entry;
use crate::format::buffer::layout::kind;
use crate::format::buffer::{Buffer, RawRecord};
use crate::format::event::{Event, Flags};
use crate::format::record::SourceKind;

/// What [`Profiler::self_test`](crate::Profiler::self_test) found wrong. Its text says what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Collection could not start, as when there is no PMU.
    Start(Error),
    /// The counter does not move.
    CounterStuck,
    /// The counter overflows, but the kernel never calls the controller.
    #[non_exhaustive]
    NoInterrupt {
        /// What has to be routed where.
        wiring: &'static str,
    },
    /// No interrupt came, and the caller has interrupts masked.
    Masked,
    /// One interrupt came, and no other.
    OneInterrupt,
    /// Samples arrive, but none while the kernel has interrupts masked.
    Blind,
    /// Masked code is sampled, but the handler does not say which samples those are.
    MaskNotReported,
    /// Samples arrive, but their call stacks do not follow the calls.
    NoFramePointers,
    /// Call stacks start in the handler, and not in the interrupted code.
    HandlerFrames,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(error) => error.fmt(f),
            Self::CounterStuck => f.write_str(
                "the counter does not move: firmware or a hypervisor may forbid counting here",
            ),
            Self::NoInterrupt { wiring } => write!(f, "the handler is never called: {wiring}"),
            Self::Masked => f.write_str(
                "interrupts are masked and no sample came: unmask them and test again. If that \
                 passes, the source cannot see masked code",
            ),
            Self::OneInterrupt => f.write_str(
                "only one interrupt came: the handler has to end the interrupt, and rearm a timer",
            ),
            Self::Blind => f.write_str(
                "masked code is not sampled, so a profile would be false: use an interrupt that \
                 the kernel does not mask, such as an FIQ, an NMI or the M-mode timer",
            ),
            Self::MaskNotReported => f.write_str(
                "samples do not say rightly whether interrupts were masked: use Context::masked",
            ),
            Self::HandlerFrames => f.write_str(
                "call stacks start in the handler: give the interrupted code's frame pointer, or \
                 use the driver's interrupted_frames",
            ),
            Self::NoFramePointers => f.write_str(
                "call stacks are missing: build with -C force-frame-pointers=yes, and give the \
                 handler's Context the interrupted frame pointer and its stack's bounds",
            ),
        }
    }
}

impl core::error::Error for Fault {}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Start(error)
    }
}

const RATE: u32 = 200_000;
/// Spins between looks at the buffer, and the most looks: 300 million spins, which is longer than
/// three ticks of an 18 Hz timer on the fastest CPU.
const SPINS: u32 = 100_000;
const LOOKS: u32 = 3_000;
/// The samples to pass on, and to fail on. Some land outside the spinning function, and one that
/// lands in `start` has no stack.
const SAMPLES_TO_PASS: u32 = 3;
const SAMPLES_TO_FAIL: u32 = 12;
/// One page holds the samples to fail on at this depth.
const STACK_DEPTH: u32 = 32;
/// The spinning function calls itself, so its stack starts with at least this many equal addresses.
const REPEATS: usize = 4;

/// What the samples so far show.
#[derive(Default)]
struct Findings {
    samples: u32,
    masked: u32,
    count: u64,
    /// The handler gives a way to walk stacks.
    walks: bool,
    /// The fewest frames that came before the repeated one.
    extra_frames: Option<usize>,
}

impl Findings {
    fn result(&self) -> Result<(), Fault> {
        match self.extra_frames {
            Some(1..) => Err(Fault::HandlerFrames),
            None if self.walks => Err(Fault::NoFramePointers),
            _ => Ok(()),
        }
    }
}

impl dyn Engine + '_ {
    #[inline(never)]
    pub fn self_test(&self, cpu: usize) -> Result<(), Fault> {
        let (event, rate) = match self.properties(cpu)?.source {
            SourceKind::Timer => (Event::Timer, 1),
            _ => (Event::Cycles, RATE),
        };
        // Made in its place, because a configuration would fill a small stack.
        let mut request = self.buffers().discard_trace(1, self.now())?;
        request.config.reset();
        request.config.add_event(event, rate, Flags::OS | Flags::STACK)?;
        request.config.set_stack_depth(STACK_DEPTH)?;
        drop(request);
        self.start(cpu, false)?;
        let found = self.spin_until(cpu, |found| {
            found.samples >= if found.result().is_ok() { SAMPLES_TO_PASS } else { SAMPLES_TO_FAIL }
        });
        self.stop(cpu);

        match found.samples {
            2.. => found.result(),
            1 => Err(Fault::OneInterrupt),
            0 if event != Event::Timer && self.findings(cpu).count < rate.into() => {
                Err(Fault::CounterStuck)
            }
            0 if self.interrupts_masked() => Err(Fault::Masked),
            0 => Err(Fault::NoInterrupt { wiring: self.wiring(cpu)? }),
        }
    }

    /// Runs the trace that `self_test` has set up again, with interrupts masked.
    #[inline(never)]
    pub fn self_test_masking(
        &self,
        cpu: usize,
        with_interrupts_masked: &mut dyn FnMut(&mut dyn FnMut()),
    ) -> Result<(), Fault> {
        self.start(cpu, false)?;
        let mut samples = 0;
        with_interrupts_masked(&mut || samples = self.wait_for_samples(cpu));
        self.stop(cpu);
        match samples {
            0 => Err(Fault::Blind),
            _ if self.findings(cpu).masked < samples => Err(Fault::MaskNotReported),
            _ => Ok(()),
        }
    }

    /// Spins until the buffer has grown often enough, or the time is up, and says how often it
    /// has. It decodes nothing, because the kernel's own frames are on the stack too.
    fn wait_for_samples(&self, cpu: usize) -> u32 {
        let (mut space, mut samples) = (self.buffers().space_available(cpu), 0);
        for _ in 0..LOOKS {
            spin_under(black_box(REPEATS + 1));
            let before = core::mem::replace(&mut space, self.buffers().space_available(cpu));
            samples += u32::from(space != before);
            if samples == SAMPLES_TO_PASS {
                break;
            }
        }
        samples
    }

    /// Spins until the buffer shows `enough`, or the time is up.
    fn spin_until(&self, cpu: usize, enough: impl Fn(&Findings) -> bool) -> Findings {
        for _ in 0..LOOKS {
            spin_under(black_box(REPEATS + 1));
            if enough(&self.findings(cpu)) {
                break;
            }
        }
        self.findings(cpu)
    }

    fn findings(&self, cpu: usize) -> Findings {
        let mut found = Findings::default();
        let Some(snapshot) = self.buffers().snapshot(cpu) else { return found };
        // The test's trace is not streamed, so that room is free.
        let Some(mut stream) = self.buffers().shared().stream.try_lock() else { return found };
        let entries = stream.sender.room.open(&snapshot);
        found.walks = has_stacks(entries.records.buffer());
        while let Some(entry) = entries.next() {
            match entry {
                Entry::Sample => {
                    let sample = &entries.sample;
                    let repeats =
                        |frames: &[_]| frames.iter().all(|frame| Some(frame) == frames.first());
                    let extra = sample.stack.frames.windows(REPEATS).position(repeats);
                    found.extra_frames = found.extra_frames.into_iter().chain(extra).min();
                    found.samples += 1;
                    found.masked += u32::from(sample.masked);
                }
                Entry::Total(total) => found.count = total.count,
                _ => {}
            }
        }
        found
    }
}

#[inline(never)]
fn has_stacks(buffer: &Buffer<'_>) -> bool {
    (buffer.raw_records().flatten())
        .any(|(_, record)| matches!(record, RawRecord::Extension { kind: kind::STACK, .. }))
}

/// The loop has operators alone, so that it calls nothing even in a debug build.
#[inline(never)]
fn spin_under(calls: usize) {
    if calls != 0 {
        spin_under(calls - 1);
        // Keeps the call from becoming a jump.
        return black_box(());
    }
    let (mut noise, mut left) = (black_box(1_u32), SPINS);
    while left != 0 {
        (noise, left) = (noise << 1 ^ noise >> 7, left - 1);
    }
    black_box(noise);
}
