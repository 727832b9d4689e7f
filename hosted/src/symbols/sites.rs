//! What the settling of a walked stack asks about an instruction, and how a trace keeps the answers.
//!
//! A walk of frame pointers skips callers that only the code can restore. With these answers a
//! trace has the same stacks when its file is gone, and still holds none of the code.

use super::binary::Binary;
use super::frames::{Entry, FrameLayout, ReturnAddress, Walk};
use crate::arch::Abi;
use crate::trace::description::kept::{KeptFile, Site};

/// In the order of their numbers in a trace.
const ENTRIES: [Entry; 5] =
    [Entry::Called, Entry::MaybeCalled, Entry::Start, Entry::Trap, Entry::Outermost];
const WALKS: [Walk; 4] = [Walk::Finds, Walk::Skips, Walk::ReadsOldWord, Walk::Strays];

/// What ends at an address.
const UNKNOWN: u64 = 0;
const NO_CALL: u64 = 1;
const INDIRECT_CALL: u64 = 2;
const DIRECT_CALL: u64 = 3;

/// Where the answers come from. Each method is that of [`Binary`].
#[derive(Clone, Copy)]
pub enum Sites<'a> {
    File(&'a Binary),
    Kept(&'a KeptFile, Option<Abi>),
}

impl Sites<'_> {
    pub fn is(self, other: Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => one.path.as_os_str() == other.path.as_os_str(),
            (Self::Kept(one, _), Self::Kept(other, _)) => std::ptr::eq(one, other),
            _ => false,
        }
    }

    pub fn frame_layout_at(self, address: u64) -> Option<FrameLayout> {
        match self {
            Self::File(binary) => binary.frame_layout_at(address),
            Self::Kept(file, abi) => layout_of(file.site_at(address)?, abi?),
        }
    }

    pub fn call_ending_at(self, address: u64) -> Option<Option<u64>> {
        match self {
            Self::File(binary) => binary.call_ending_at(address),
            Self::Kept(file, _) => {
                let Site { call, target, .. } = *file.site_at(address)?;
                (call >= INDIRECT_CALL).then_some((call == DIRECT_CALL).then_some(target))
            }
        }
    }

    pub fn rules_out_call_at(self, address: u64) -> bool {
        match self {
            Self::File(binary) => binary.rules_out_call_at(address),
            Self::Kept(file, _) => file.site_at(address).is_some_and(|site| site.call == NO_CALL),
        }
    }

    pub fn may_jump_out(self, address: u64) -> bool {
        match self {
            Self::File(binary) => binary.may_jump_out(address),
            Self::Kept(file, _) => file.site_at(address).is_none_or(|site| site.jumps_out != 0),
        }
    }
}

/// All the answers for `address`.
pub fn site_at(binary: &Binary, address: u64) -> Site {
    let (call, target) = match binary.call_ending_at(address) {
        Some(Some(target)) => (DIRECT_CALL, target),
        Some(None) => (INDIRECT_CALL, 0),
        None if binary.rules_out_call_at(address) => (NO_CALL, 0),
        None => (UNKNOWN, 0),
    };
    let jumps_out = binary.may_jump_out(address).into();
    let site = Site { address, call, target, jumps_out, ..Site::default() };
    let Some(layout) = binary.frame_layout_at(address) else { return site };
    Site {
        before: address.wrapping_sub(layout.function.start),
        after: layout.function.end.wrapping_sub(address),
        entry: ENTRIES.iter().take_while(|it| **it != layout.entry).count() as u64,
        walk: WALKS.iter().take_while(|it| **it != layout.walk).count() as u64,
        return_address: match layout.place_of_return_address() {
            ReturnAddress::Unknown => 0,
            ReturnAddress::Elsewhere => 1,
            ReturnAddress::InLink => 2,
            ReturnAddress::OnStack(offset) => 3 + u64::from(offset),
        },
        ..site
    }
}

fn layout_of(site: &Site, abi: Abi) -> Option<FrameLayout> {
    let function = site.address.wrapping_sub(site.before)..site.address.wrapping_add(site.after);
    let (entry, walk) = (ENTRIES.get(site.entry as usize)?, WALKS.get(site.walk as usize)?);
    let place = match site.return_address {
        0 => ReturnAddress::Unknown,
        1 => ReturnAddress::Elsewhere,
        2 => ReturnAddress::InLink,
        offset => ReturnAddress::OnStack((offset - 3).try_into().ok()?),
    };
    (!function.is_empty()).then(|| FrameLayout::of_walked(function, *entry, *walk, place, abi))
}
