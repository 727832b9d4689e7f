//! Finds out why no samples arrive.

use core::fmt;
use core::hint::black_box;

use super::Controller;
use crate::buffer::RawRecord;
use crate::buffer::layout::kind;
use crate::driver::Pmu;
use crate::record::{Data, SourceKind};
use crate::store::Frozen;
use crate::{Config, Error, Event, Flags};

/// What [`Controller::self_test`] found wrong. Its text says what to do.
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
const SAMPLES: [u32; 2] = [2, 12];
/// The spinning function calls itself, so its stack starts with at least this many equal addresses.
const REPEATS: usize = 4;

/// What the samples so far show.
#[derive(Default)]
struct Findings {
    samples: u32,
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

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Checks on `cpu` that counting, the interrupt and, if the handler gives any, call stacks
    /// work, and names the first that does not.
    ///
    /// Call it with interrupts enabled, before [`create`](Self::create): it discards the last trace
    /// and its configuration. It takes two samples' time, or up to a second to find a fault.
    pub fn self_test(&self, cpu: usize) -> Result<(), Fault> {
        let (event, rate) = match self.properties(cpu)?.source {
            SourceKind::Timer => (Event::Timer, 1),
            _ => (Event::Cycles, RATE),
        };
        self.create(1, &Config::with_event(event, rate, Flags::OS | Flags::STACK)?)?;
        self.start(cpu)?;
        for _ in 0..LOOKS {
            spin_under(black_box(REPEATS + 1));
            let found = self.findings(cpu);
            let [to_pass, to_fail] = SAMPLES;
            if found.samples >= if found.result().is_ok() { to_pass } else { to_fail } {
                break;
            }
        }
        self.stop(cpu);

        let found = self.findings(cpu);
        if found.samples != 0 {
            return found.result();
        }
        if found.count < rate.into() && event != Event::Timer {
            return Err(Fault::CounterStuck);
        }
        let wiring = self.with_session(cpu, |_, session| Ok(self.pmu.wiring(&session.hardware)))?;
        Err(Fault::NoInterrupt { wiring })
    }

    fn findings(&self, cpu: usize) -> Findings {
        let mut found = Findings::default();
        let Some(frozen) = self.cpus.get(cpu).and_then(|state| Frozen::new(state.ring())) else {
            return found;
        };
        found.walks = (frozen.buffer().raw_records().flatten())
            .any(|(_, record)| matches!(record, RawRecord::Extension { kind: kind::STACK, .. }));
        for record in frozen.buffer().records().flatten() {
            match record.data {
                Data::Sample(sample) => {
                    let repeats =
                        |frames: &[_]| frames.iter().all(|frame| Some(frame) == frames.first());
                    let extra = sample.stack.frames.windows(REPEATS).position(repeats);
                    found.extra_frames = found.extra_frames.into_iter().chain(extra).min();
                    found.samples += 1;
                }
                Data::Total(total) => found.count = total.count,
                _ => {}
            }
        }
        found
    }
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
