//! Finds out why no samples arrive.

use core::fmt;
use core::hint::black_box;

use super::Controller;
use crate::driver::Pmu;
use crate::record::Data;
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
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(error) => error.fmt(f),
            Self::CounterStuck => f.write_str(
                "the counter does not move: firmware or a hypervisor may forbid counting here",
            ),
            Self::NoInterrupt { wiring } => write!(f, "the handler is never called: {wiring}"),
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
const SAMPLES: usize = 3;
const EXTRA_FRAMES: usize = 4;

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Controller<P, CPUS, PAGES> {
    /// Checks on `cpu` that counting, the interrupt and call stacks work, and names the first
    /// that does not. A kernel that wants no stacks can ignore [`Fault::NoFramePointers`].
    ///
    /// Call it with interrupts enabled and all CPUs stopped. It discards the last trace and its
    /// configuration. It takes a few samples' time, or up to a second to find a fault.
    pub fn self_test(&self, cpu: usize) -> Result<(), Fault> {
        let shallow = self.stack_depth_under(cpu, 0)?;
        let deep = self.stack_depth_under(cpu, EXTRA_FRAMES)?;
        if deep == shallow + EXTRA_FRAMES { Ok(()) } else { Err(Fault::NoFramePointers) }
    }

    /// The median depth of samples taken `frames` calls further down.
    #[inline(never)]
    fn stack_depth_under(&self, cpu: usize, frames: usize) -> Result<usize, Fault> {
        let (event, rate) = match self.properties(cpu)?.source {
            crate::record::SourceKind::Timer => (Event::Timer, 1),
            _ => (Event::Cycles, RATE),
        };
        let mut config = Config::with_event(event, rate, Flags::OS | Flags::STACK)?;
        config.set_stack_depth(64)?;
        self.create(1, &config)?;
        self.start(cpu)?;
        let mut depths = heapless::Vec::<usize, SAMPLES>::new();
        for _ in 0..LOOKS {
            spin_under(black_box(frames));
            depths.clear();
            self.scan(cpu, |data| {
                if let Data::Sample(sample) = data {
                    let _ = depths.push(sample.stack.frames.len());
                }
            });
            if depths.is_full() {
                break;
            }
        }
        self.stop(cpu);

        depths.sort_unstable();
        if let Some(median) = depths.get(depths.len() / 2) {
            return Ok(*median);
        }
        let mut count = 0;
        self.scan(cpu, |data| count += if let Data::Total(total) = data { total.count } else { 0 });
        if count < rate.into() && event != Event::Timer {
            return Err(Fault::CounterStuck);
        }
        let wiring = self.with_session(cpu, |_, session| Ok(self.pmu.wiring(&session.hardware)))?;
        Err(Fault::NoInterrupt { wiring })
    }

    fn scan(&self, cpu: usize, mut each: impl FnMut(Data<'_>)) {
        let ring = self.storage.cpus.get(cpu).map(super::PerCpu::ring);
        if let Some(frozen) = ring.and_then(crate::store::Frozen::new) {
            frozen.buffer().records().flatten().for_each(|record| each(record.data));
        }
    }
}

#[inline(never)]
fn spin_under(frames: usize) {
    match frames.checked_sub(1) {
        Some(fewer) => spin_under(fewer),
        None => (0..SPINS).for_each(|spin| _ = black_box(spin)),
    }
    // Keeps the call from becoming a jump.
    black_box(());
}
