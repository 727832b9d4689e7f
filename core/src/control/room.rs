//! Room in the storage for reading a buffer, which takes half of the stack that a call may use.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use crate::format::buffer::decode::Entries;
use crate::ring::snapshot::Snapshot;

/// Nothing in it outlasts a borrow, so its lifetime only stands in for the borrower's.
pub(super) struct Room(MaybeUninit<Entries<'static>>);

impl Room {
    pub const EMPTY: Self = Self(MaybeUninit::zeroed());

    /// Begins to read `snapshot`. It is out of line, so that its copies are gone on return.
    #[inline(never)]
    pub fn open<'a>(&'a mut self, snapshot: &'a Snapshot<'_>) -> &'a mut Entries<'a> {
        // SAFETY: the two types differ in a lifetime alone, and what an earlier borrower left is
        // neither read nor dropped.
        let place: &mut MaybeUninit<Entries<'a>> = unsafe { &mut *self.0.as_mut_ptr().cast() };
        place.write(Entries::new(snapshot.buffer().records()))
    }
}
