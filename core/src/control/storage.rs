//! The memory that a kernel gives, apart from the source.

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU32};

use super::room::Room;
use crate::config::Config;
use crate::cpu::MAX_NOTE_BYTES;
use crate::cpu::state::PerCpu;
use crate::error::Error;
use crate::format::buffer::layout::MAX_PAGES;
use crate::format::stream::writer::PacketWriter;
use crate::ring::catalog::{BASE_WORDS, Catalog};
use crate::ring::memory::{Page, Ring};
use crate::ring::try_lock::TryLock;
use crate::ring::word::Word;
use crate::source::driver::Pmu;

/// The most CPUs that a packet can number.
pub(super) const MAX_CPUS: usize = u16::MAX as usize - 1;

/// What all CPUs share.
pub(super) struct Shared {
    pub request: spin::RwLock<Request>,
    /// Tells one trace's packets from another's in a log.
    pub run: AtomicU32,
    /// The second is for a panic handler that interrupts the sending of a trace.
    pub senders: [TryLock<Sender>; 2],
    pub stream: TryLock<Stream>,
    /// For `for_each_record`.
    pub room: TryLock<Room>,
    /// Where the catalog's editor packs a note, to spare the stack.
    pub name: spin::mutex::SpinMutex<[u8; MAX_NOTE_BYTES]>,
    /// A drain is open, so the trace must not be replaced.
    pub draining: AtomicBool,
    /// Why a CPU could not obey `start_all`. An `Option` would not be all zeros.
    pub failure: TryLock<heapless::Vec<Error, 1>>,
}

/// What `create` was given.
pub(super) struct Request {
    pub config: Config,
    pub pages: usize,
}

/// What it takes to send records.
pub(super) struct Sender {
    pub room: Room,
    pub writer: PacketWriter,
}

impl Sender {
    const ZERO: Self = Self { room: Room::EMPTY, writer: PacketWriter::ZERO };
}

/// How far a streamed trace has been sent. It outlives a drain, so that the next one goes on.
pub(super) struct Stream {
    pub sender: Sender,
    pub progress: Progress,
}

pub(super) struct Progress {
    pub step: Step,
    /// The serial number of the last name sent, and the epoch when the first was.
    pub names_sent: u32,
    pub names_epoch: u32,
    /// The last name that this round has to send, or 0 between rounds.
    pub names_goal: u32,
    /// Polls that have waited for a stop which interrupted another call.
    pub waits: u32,
    /// How often the description has been begun.
    pub descriptions: u32,
    pub packets_since_description: u32,
    pub description_packets: u32,
    pub deadline: u64,
    /// This round sends every record, due or not.
    pub flushing: bool,
    pub last_round: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Step {
    Unopened,
    Names,
    Describe(usize),
    /// Sends a CPU's records, until as many bytes have gone as its buffer holds.
    Records {
        cpu: usize,
        sent: usize,
    },
    /// Sends a stopped CPU's last loss and its totals.
    Totals(usize),
    End,
    Done,
}

impl Progress {
    pub const UNOPENED: Self = Self {
        step: Step::Unopened,
        names_sent: 0,
        names_epoch: 0,
        names_goal: 0,
        waits: 0,
        descriptions: 0,
        packets_since_description: 0,
        description_packets: 0,
        deadline: 0,
        flushing: false,
        last_round: false,
    };
}

impl Shared {
    pub const fn new() -> Self {
        Self {
            failure: TryLock::new(heapless::Vec::new()),
            request: spin::RwLock::new(Request { config: Config::ZERO, pages: 0 }),
            run: AtomicU32::new(0),
            draining: AtomicBool::new(false),
            room: TryLock::new(Room::EMPTY),
            name: spin::mutex::SpinMutex::new([0; MAX_NOTE_BYTES]),
            senders: [const { TryLock::new(Sender::ZERO) }; 2],
            stream: TryLock::new(Stream { sender: Sender::ZERO, progress: Progress::UNOPENED }),
        }
    }
}

/// The memory, whatever its source's type and its sizes.
pub(super) trait Buffers: Sync {
    fn shared(&self) -> &Shared;
    fn catalog(&self) -> &Catalog;
    fn cpus(&self) -> usize;
    /// Of each CPU.
    fn pages(&self) -> usize;
    fn ring(&self, cpu: usize) -> Option<Ring<'_>>;
}

impl dyn Buffers + '_ {
    pub fn rings(&self) -> impl Iterator<Item = Ring<'_>> {
        (0..self.cpus()).filter_map(|cpu| self.ring(cpu))
    }
}

/// Buffers and state for a [`Controller`](crate::Controller) of `CPUS` CPUs, with `PAGES` pages of
/// 4 KiB for each.
///
/// It starts as all zeros, so a `static` of it takes no room in the kernel's image. Beside its
/// pages each CPU needs up to 12 KiB, and all share 64 KiB for names and for sending the trace.
#[repr(C)]
pub struct Storage<P: Pmu, const CPUS: usize, const PAGES: usize> {
    pub(super) cpus: [PerCpu<P, [Page; PAGES]>; CPUS],
    catalog: Catalog<[Word; BASE_WORDS]>,
    shared: Shared,
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Storage<P, CPUS, PAGES> {
    /// Empty storage. It does not compile with no CPU, no page, or over 256 MiB for a CPU.
    #[allow(clippy::new_without_default, reason = "it is too large for a stack")]
    pub const fn new() -> Self {
        const {
            assert!(CPUS >= 1 && CPUS <= MAX_CPUS, "CPUS has to be from 1 to 65,534");
            assert!(PAGES >= 1 && PAGES <= MAX_PAGES, "PAGES has to be from 1 to 65,536");
        }
        Self {
            cpus: [const { PerCpu::new() }; CPUS],
            catalog: Catalog::new(),
            shared: Shared::new(),
        }
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Buffers for Storage<P, CPUS, PAGES> {
    fn shared(&self) -> &Shared {
        &self.shared
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn cpus(&self) -> usize {
        CPUS
    }

    fn pages(&self) -> usize {
        PAGES
    }

    fn ring(&self, cpu: usize) -> Option<Ring<'_>> {
        self.cpus.get(cpu).map(|state| PerCpu::<P>::ring(state))
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> fmt::Debug for Storage<P, CPUS, PAGES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("cpus", &CPUS).field("pages", &PAGES).finish()
    }
}
