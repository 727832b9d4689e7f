//! Keeps the features that a kernel never asks for out of its image.
//!
//! A configuration is made at run time, so the compiler has to assume that it may hold anything.
//! Each flag here is set only by the call that asks for its feature. Where a kernel has no such
//! call, link-time optimisation finds that the flag is never written, and drops all that it guards.
//! Cargo features were rejected because every user would have to know and choose them.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::format::record::BufferMode;

pub(crate) struct Feature(AtomicBool);

pub(crate) static STACKS: Feature = Feature::unused();
pub(crate) static BRANCHES: Feature = Feature::unused();
pub(crate) static TASKS: Feature = Feature::unused();
pub(crate) static MULTIPLEXING: Feature = Feature::unused();
pub(crate) static NAMED_EVENTS: Feature = Feature::unused();
/// Any event but `Cycles`.
pub(crate) static OTHER_EVENTS: Feature = Feature::unused();
static FLIGHT: Feature = Feature::unused();
static STREAM: Feature = Feature::unused();

impl Feature {
    const fn unused() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Callers are inlined as far as the kernel's own code, where `wanted` is a constant. Whatever
    /// carries the request to another CPU carries this too, so it needs no ordering of its own.
    #[inline(always)]
    pub fn use_if(&self, wanted: bool) {
        // It is written once, so that CPUs can share its cache line.
        if wanted && !self.is_used() {
            self.0.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The same number of `events`, but the compiler sees when there can only be one.
#[inline(always)]
pub(crate) fn events(events: usize) -> usize {
    if OTHER_EVENTS.is_used() { events } else { events.min(1) }
}

#[inline(always)]
pub(crate) fn use_mode(mode: BufferMode) {
    FLIGHT.use_if(mode == BufferMode::Flight);
    STREAM.use_if(mode == BufferMode::Stream);
}

#[inline(always)]
pub(crate) fn is_flight(mode: BufferMode) -> bool {
    FLIGHT.is_used() && mode == BufferMode::Flight
}

#[inline(always)]
pub(crate) fn is_stream(mode: BufferMode) -> bool {
    STREAM.is_used() && mode == BufferMode::Stream
}

#[inline(always)]
pub(crate) fn is_ring(mode: BufferMode) -> bool {
    is_flight(mode) || is_stream(mode)
}
