//! A value that any context may use without waiting, and that can be taken away again.
//!
//! A user counts itself in and then looks whether the gate is open. The owner closes the gate and
//! then looks whether anybody is counted in. Both orders are sequentially consistent, so at least
//! one of the two sees the other. A read-write lock would do the same with one counter, whose cache
//! line every sample on every CPU would then write.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::error::Error;
use crate::ring::try_lock::TryLock;

const SHARDS: usize = 8;

#[repr(align(128))]
struct Users(AtomicU32);

pub(super) struct Gate<T> {
    open: AtomicBool,
    owner: TryLock<()>,
    value: UnsafeCell<Option<T>>,
    users: [Users; SHARDS],
}

// SAFETY: users share the value, and the owner moves it only while there are none.
unsafe impl<T: Send + Sync> Sync for Gate<T> {}

impl<T> Gate<T> {
    pub const fn new() -> Self {
        Self {
            open: AtomicBool::new(false),
            owner: TryLock::new(()),
            value: UnsafeCell::new(None),
            users: [const { Users(AtomicU32::new(0)) }; SHARDS],
        }
    }

    /// The value, if the gate is open. `cpu` only spreads the users over the counters.
    #[inline]
    pub fn enter(&self, cpu: usize) -> Option<Entered<'_, T>> {
        let Users(users) = self.users.get(cpu % SHARDS)?;
        users.fetch_add(1, SeqCst);
        let pass = Pass(users);
        if !self.open.load(SeqCst) {
            return None;
        }
        // SAFETY: the value is written only while the gate is closed and nobody has a pass from
        // when it was open.
        let value = unsafe { &*self.value.get() }.as_ref()?;
        Some(Entered { value, _pass: pass })
    }

    /// A way to open the gate on a value, unless there is one already.
    pub fn vacancy(&self) -> Option<impl FnOnce(T)> {
        let owner = self.owner.try_lock()?;
        // SAFETY: only the owner writes the value.
        unsafe { &*self.value.get() }.is_none().then_some(move |value| {
            // SAFETY: with no value the gate is closed, and `close` has seen its last user leave.
            unsafe { *self.value.get() = Some(value) };
            self.open.store(true, SeqCst);
            drop(owner);
        })
    }

    /// Closes the gate if `retire` agrees, and takes the value. If it still has users, the gate
    /// stays closed and a later call can take it.
    pub fn close(&self, retire: impl FnOnce(&T) -> Result<(), Error>) -> Result<T, Error> {
        let _owner = self.owner.try_lock().ok_or(Error::Busy)?;
        if let Some(value) = self.enter(0) {
            retire(&value)?;
            self.open.store(false, SeqCst);
        }
        if self.users.iter().any(|Users(users)| users.load(SeqCst) != 0) {
            return Err(Error::Busy);
        }
        // SAFETY: this is the owner, the gate is closed and its last user has left.
        unsafe { &mut *self.value.get() }.take().ok_or(Error::NoMemory)
    }
}

/// Keeps the value in its gate.
pub(super) struct Pass<'a>(&'a AtomicU32);

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}

pub(super) struct Entered<'a, T> {
    value: &'a T,
    _pass: Pass<'a>,
}

impl<T> Deref for Entered<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value
    }
}
