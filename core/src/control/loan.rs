//! Lays a source and its buffers out in a block of memory that a kernel lends.
//!
//! The block holds a [`Head`], each CPU's state and pages, and the catalog, all aligned to pages.

#![allow(unsafe_code)]

use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::engine::{Engine, Machine};
use super::storage::{Buffers, MAX_CPUS, Shared};
use crate::cpu::state::PerCpu;
use crate::error::Error;
use crate::format::buffer::layout::{MAX_PAGES, PAGE_SIZE};
use crate::ring::catalog::{BASE_WORDS, Catalog};
use crate::ring::memory::{Page, Ring};
use crate::ring::word::Word;
use crate::source::context::{Context, Outcome};
use crate::source::driver::Pmu;
use crate::source::fallback::OrTimer;
use crate::source::timer::Timer;
use crate::source::unwind::AnyStack;

/// A source that a [`Profiler`](crate::Profiler) takes: a driver, a driver in an [`OrTimer`], or
/// the [`Timer`]. A driver of your own becomes one with [`impl_source!`](crate::impl_source).
pub trait Source: Pmu + Send + Sync + Sized + 'static {
    /// Compiles all that is generic over the source in the crate that implements this.
    #[doc(hidden)]
    fn install(self, loan: Loan) -> Result<Installed, LendError>;
}

/// A source that the timer can stand in for. Not a stable interface.
#[doc(hidden)]
pub trait Driver: Source {
    fn install_with_timer(source: OrTimer<Self>, loan: Loan) -> Result<Installed, LendError>;
}

impl<P: Driver> Source for OrTimer<P> {
    fn install(self, loan: Loan) -> Result<Installed, LendError> {
        P::install_with_timer(self, loan)
    }
}

/// Makes a [`Source`] of a type that implements [`Pmu`].
///
/// Generic code is compiled in the crate that names its types. So the code that serves the driver's
/// interrupts is compiled where this macro is used, with that crate's optimisation level.
#[macro_export]
macro_rules! impl_source {
    ($driver:ty) => {
        impl $crate::Source for $driver {
            #[inline(never)]
            fn install(self, loan: $crate::Loan) -> Result<$crate::Installed, $crate::LendError> {
                loan.install(self)
            }
        }

        impl $crate::Driver for $driver {
            #[inline(never)]
            fn install_with_timer(
                source: $crate::OrTimer<Self>,
                loan: $crate::Loan,
            ) -> Result<$crate::Installed, $crate::LendError> {
                loan.install(source)
            }
        }
    };
}

impl Source for Timer {
    #[inline(never)]
    fn install(self, loan: Loan) -> Result<Installed, LendError> {
        loan.install(self)
    }
}

/// An [`Engine`] that also serves interrupts.
pub(super) trait Sampler: Engine + Sync {
    /// With no stack to walk it calls nothing, and so saves no registers.
    fn interrupt_without_stack(&self, cpu: usize, context: &Context) -> Outcome;
    fn interrupt(&self, cpu: usize, context: &Context<AnyStack<'_>>) -> Outcome;
    fn tick(&self, cpu: usize, context: &Context<AnyStack<'_>>) -> Outcome;
}

#[repr(C)]
struct Head<P> {
    pmu: P,
    first_cpu: NonNull<u8>,
    /// The bytes from one CPU's state to the next one's.
    stride: usize,
    cpus: usize,
    pages: usize,
    shared: Shared,
}

// SAFETY: the pointer stands for a shared reference to the CPUs' states, which are `Sync`.
unsafe impl<P: Pmu + Sync> Sync for Head<P> {}

impl<P: Pmu + Sync> Machine for Head<P> {
    type Pmu = P;

    fn pmu(&self) -> &P {
        &self.pmu
    }

    #[inline]
    fn cpu(&self, cpu: usize) -> Option<&PerCpu<P>> {
        if cpu >= self.cpus {
            return None;
        }
        let start = self.first_cpu.as_ptr().wrapping_add(cpu.wrapping_mul(self.stride));
        let state = core::ptr::slice_from_raw_parts(start.cast::<Page>(), self.pages);
        // SAFETY: `install` has put a state there, and this many pages of any bytes follow it.
        Some(unsafe { &*(state as *const PerCpu<P>) })
    }

    fn storage(&self) -> &dyn Buffers {
        self
    }
}

impl<P: Pmu + Sync> Buffers for Head<P> {
    fn shared(&self) -> &Shared {
        &self.shared
    }

    fn catalog(&self) -> &Catalog {
        let start = self.first_cpu.as_ptr().wrapping_add(self.cpus * self.stride);
        let words =
            BASE_WORDS + self.cpus * self.pages * CATALOG_BYTES_PER_PAGE / size_of::<Word>();
        let catalog = core::ptr::slice_from_raw_parts(start.cast::<Word>(), words);
        // SAFETY: `install` has put a catalog there, and this many words of any bytes follow it.
        unsafe { &*(catalog as *const Catalog) }
    }

    fn cpus(&self) -> usize {
        self.cpus
    }

    fn pages(&self) -> usize {
        self.pages
    }

    fn ring(&self, cpu: usize) -> Option<Ring<'_>> {
        self.cpu(cpu).map(PerCpu::ring)
    }
}

impl<P: Pmu + Sync> Sampler for Head<P> {
    fn interrupt_without_stack(&self, cpu: usize, context: &Context) -> Outcome {
        self.cpu(cpu).map_or(Outcome::FOREIGN, |state| state.interrupt(&self.pmu, *context))
    }

    fn interrupt(&self, cpu: usize, context: &Context<AnyStack<'_>>) -> Outcome {
        self.cpu(cpu).map_or(Outcome::FOREIGN, |state| state.interrupt(&self.pmu, *context))
    }

    fn tick(&self, cpu: usize, context: &Context<AnyStack<'_>>) -> Outcome {
        self.cpu(cpu).map_or(Outcome::FOREIGN, |state| state.tick(&self.pmu, *context))
    }
}

/// A kernel that lends more has more processes.
const CATALOG_BYTES_PER_PAGE: usize = 128;
const BASE_CATALOG_BYTES: usize = size_of::<Catalog<[Word; BASE_WORDS]>>();

/// The bytes of a block's head, and of each CPU's state without its pages.
const fn overheads<P: Pmu>() -> (usize, usize) {
    const {
        assert!(align_of::<Head<P>>() <= PAGE_SIZE);
        assert!(align_of::<PerCpu<P, [Page; 0]>>() == PAGE_SIZE);
    }
    (size_of::<Head<P>>().next_multiple_of(PAGE_SIZE), size_of::<PerCpu<P, [Page; 0]>>())
}

/// The bytes that give each of `cpus` CPUs `pages` pages, however the block is aligned.
pub(super) const fn bytes_needed<P: Pmu>(cpus: usize, pages: usize) -> usize {
    let (head, state) = overheads::<P>();
    let each = pages.saturating_mul(PAGE_SIZE + CATALOG_BYTES_PER_PAGE).saturating_add(state);
    cpus.saturating_mul(each).saturating_add(head + BASE_CATALOG_BYTES + PAGE_SIZE - 1)
}

/// The pages that each of `cpus` CPUs gets of `memory`.
fn pages_in<P: Pmu>(memory: &[u8], cpus: usize) -> Result<usize, Error> {
    if !(1..=MAX_CPUS).contains(&cpus) {
        let value = cpus.try_into().unwrap_or(u32::MAX);
        return Err(Error::OutOfRange { setting: "CPU count", value, maximum: MAX_CPUS as u32 });
    }
    let (head, state) = overheads::<P>();
    let each = memory.len().saturating_sub(padding(memory) + head + BASE_CATALOG_BYTES) / cpus;
    match each.saturating_sub(state) / (PAGE_SIZE + CATALOG_BYTES_PER_PAGE) {
        0 => {
            Err(Error::TooLittleMemory { bytes: memory.len(), needed: bytes_needed::<P>(cpus, 1) })
        }
        pages => Ok(pages.min(MAX_PAGES)),
    }
}

/// The bytes before the first page boundary.
fn padding(memory: &[u8]) -> usize {
    memory.as_ptr().addr().wrapping_neg() % PAGE_SIZE
}

/// Memory on its way to a [`Source`]. Not a stable interface.
#[doc(hidden)]
#[derive(Debug)]
pub struct Loan {
    pub(super) memory: &'static mut [u8],
    pub(super) cpus: usize,
}

/// Why a [`Profiler`](crate::Profiler) refused memory, and that memory, untouched.
#[non_exhaustive]
pub struct LendError {
    /// Why.
    pub error: Error,
    /// What was offered.
    pub memory: &'static mut [u8],
}

impl From<LendError> for Error {
    fn from(refusal: LendError) -> Self {
        refusal.error
    }
}

impl fmt::Debug for LendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LendError").field("error", &self.error).finish_non_exhaustive()
    }
}

impl fmt::Display for LendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl core::error::Error for LendError {}

impl Loan {
    /// Moves `pmu` into the memory.
    pub fn install<P: Pmu + Send + Sync + 'static>(self, pmu: P) -> Result<Installed, LendError> {
        let Self { memory, cpus } = self;
        let pages = match pages_in::<P>(memory, cpus) {
            Ok(pages) => pages,
            Err(error) => return Err(LendError { error, memory }),
        };
        let (padding, memory) = (padding(memory), NonNull::from(memory));
        let (head_bytes, state_bytes) = overheads::<P>();
        let stride = state_bytes + pages * PAGE_SIZE;
        // SAFETY: the memory is ours alone, and `pages_in` has found room for the head and for
        // every CPU from this page boundary on. The large parts are constants, so that they are
        // not built on the stack.
        let head = unsafe {
            let head = memory.cast::<u8>().add(padding).cast::<Head<P>>();
            let (fields, first_cpu) = (head.as_ptr(), head.cast::<u8>().add(head_bytes));
            for cpu in 0..cpus {
                *first_cpu
                    .add(cpu * stride)
                    .cast::<ManuallyDrop<PerCpu<P, [Page; 0]>>>()
                    .as_ptr() = const { ManuallyDrop::new(PerCpu::new()) };
            }
            *first_cpu.add(cpus * stride).cast::<ManuallyDrop<Catalog<[Word; 0]>>>().as_ptr() =
                const { ManuallyDrop::new(Catalog::new()) };
            *(&raw mut (*fields).shared).cast::<ManuallyDrop<Shared>>() =
                const { ManuallyDrop::new(Shared::new()) };
            (&raw mut (*fields).pmu).write(pmu);
            ((*fields).first_cpu, (*fields).stride) = (first_cpu, stride);
            ((*fields).cpus, (*fields).pages) = (cpus, pages);
            head
        };
        Ok(Installed { sampler: head, memory })
    }
}

/// Owns lent memory, and what lives in it. Not a stable interface.
#[doc(hidden)]
#[derive(Debug)]
pub struct Installed {
    sampler: NonNull<dyn Sampler>,
    memory: NonNull<[u8]>,
}

// SAFETY: it owns the memory as a `Box` would, and `install` takes only sources that are `Send`.
unsafe impl Send for Installed {}
// SAFETY: a shared reference reaches only the sampler, which is `Sync`.
unsafe impl Sync for Installed {}

impl Installed {
    #[inline]
    pub(super) fn sampler(&self) -> &(dyn Sampler + 'static) {
        // SAFETY: it lives in the memory, which `self` owns.
        unsafe { self.sampler.as_ref() }
    }

    /// Zeroes the memory, so that no dump finds a stale trace there and no byte is left undefined.
    pub(super) fn into_memory(mut self) -> &'static mut [u8] {
        // SAFETY: the memory was lent for good, and with `self` goes the last way to reach it.
        unsafe {
            self.memory.cast::<u8>().write_bytes(0, self.memory.len());
            self.memory.as_mut()
        }
    }
}
