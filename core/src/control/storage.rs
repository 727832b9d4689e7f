//! The static memory that a kernel gives the controller.

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::config::Config;
use crate::cpu::Deferred;
use crate::cpu::Session;
use crate::format::buffer::layout::{Descriptor, MAX_PAGES};
use crate::ring::{Catalog, Memory, Page, Ring, TryLock, Word};
use crate::source::driver::Pmu;

/// Buffers and state for `CPUS` CPUs, with `PAGES` pages of 4 KiB for each.
///
/// It starts as all zeros, so a `static` of it takes no room in the kernel's image. Beside its
/// pages each CPU needs up to 12 KiB, and the names of tasks and images share 16 KiB.
#[repr(C)]
pub struct Storage<P: Pmu, const CPUS: usize, const PAGES: usize> {
    pub(super) cpus: [PerCpu<P, PAGES>; CPUS],
    pub(super) catalog: Catalog,
    pub(super) request: spin::RwLock<Request>,
    /// Tells one trace's packets from another's in a log.
    pub(super) run: AtomicU32,
    pub(super) draining: AtomicBool,
}

pub(super) struct Request {
    pub config: Config,
    pub pages: usize,
}

/// Aligned so that no two CPUs write one cache line, even where lines are fetched in pairs.
#[repr(C, align(128))]
pub(super) struct PerCpu<P: Pmu, const PAGES: usize> {
    pub session: TryLock<Session<P>>,
    pub deferred: Deferred,
    memory: OwnPage<Memory<[Page; PAGES]>>,
}

/// On a page of its own, its offset takes one instruction to add.
#[repr(align(4096))]
struct OwnPage<T>(T);

impl<P: Pmu, const PAGES: usize> PerCpu<P, PAGES> {
    const fn new() -> Self {
        let memory =
            Memory { descriptor: Descriptor::new(), pages: [const { Word::zeros() }; PAGES] };
        Self {
            deferred: Deferred::new(),
            session: TryLock::new(Session::new()),
            memory: OwnPage(memory),
        }
    }

    #[inline(always)]
    pub fn ring(&self) -> Ring<'_> {
        &self.memory.0
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> Storage<P, CPUS, PAGES> {
    /// Empty storage. It does not compile with no CPU, no page, or over 256 MiB for a CPU.
    #[allow(clippy::new_without_default, reason = "it is too large for a stack")]
    pub const fn new() -> Self {
        const {
            assert!(CPUS >= 1 && CPUS < u16::MAX as usize, "CPUS has to be from 1 to 65,534");
            assert!(PAGES >= 1 && PAGES <= MAX_PAGES, "PAGES has to be from 1 to 65,536");
        }
        Self {
            cpus: [const { PerCpu::new() }; CPUS],
            catalog: Catalog::new(),
            request: spin::RwLock::new(Request { config: Config::ZERO, pages: 0 }),
            run: AtomicU32::new(0),
            draining: AtomicBool::new(false),
        }
    }
}

impl<P: Pmu, const CPUS: usize, const PAGES: usize> fmt::Debug for Storage<P, CPUS, PAGES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("cpus", &CPUS).field("pages", &PAGES).finish()
    }
}
