//! What a function's stack frame is like at one instruction, by its CFI and its code together.

use std::ops::Range;

use super::cfi::{Cfa, Row, Rows, Rule};
use super::prologues::{Flow, State};
use crate::arch::{Abi, Registers};

#[derive(Clone)]
pub struct FrameLayout {
    pub function: Range<u64>,
    /// The frame pointer leads to this function's return address, so a walk finds its caller.
    pub has_record: bool,
    /// The frame pointer is set and the return address is not yet stored, so a walk reads an old word.
    pub has_unfinished_record: bool,
    /// The function keeps other values in the frame pointer's register.
    pub reuses_frame_pointer: bool,
    /// The link register may have changed since the function was called.
    pub link_may_be_stale: bool,
    /// It has an instruction that returns and none that ends a trap, so something called it.
    pub returns: bool,
    /// It may go on into another function, as by a tail call.
    pub jumps_out: bool,
    /// It is the program's entry point, or its CFI says that it has no caller.
    pub is_outermost: bool,
    row: Option<Row>,
    state: Option<State>,
    abi: Abi,
}

/// What is known of one function.
pub struct Evidence<'a> {
    pub abi: Abi,
    pub function: Range<u64>,
    pub rows: Option<&'a Rows>,
    pub flow: &'a Flow,
    pub entry_point: u64,
}

impl FrameLayout {
    /// `None` if the evidence does not tell.
    pub fn new(evidence: Evidence<'_>, address: u64) -> Option<Self> {
        let Evidence { abi, function, rows, flow, entry_point } = evidence;
        let (row, state) = (rows.and_then(|rows| rows.at(address)), flow.state_at(address));
        // A function that realigns its stack gives the frame pointer's place by an expression.
        let by_cfi = row.map(|row| {
            matches!(row.cfa, Cfa::FramePointer(_))
                || (row.cfa, row.frame_pointer) == (Cfa::Other, Rule::Other)
        });
        // Without frame pointers, the same instruction takes the address of a local variable.
        let makes_frame = flow.sets_frame_pointer
            && (abi.frame_implies_record || rows.is_none_or(|rows| rows.uses_frame_pointer));
        let has_record = match (by_cfi, state) {
            (Some(exact), _) if !abi.has_link_register => exact,
            // GCC's leaves on RISC-V have a frame with no return address in it.
            (_, Some(state)) if makes_frame => {
                state.has_frame
                    && (state.link_in_frame || !abi.has_link_register || abi.frame_implies_record)
            }
            (Some(true), _) => true,
            _ if makes_frame => return None,
            _ => false,
        };
        let saves_frame_pointer = row.is_some_and(|row| row.frame_pointer != Rule::Unchanged);
        Some(Self {
            has_record,
            has_unfinished_record: makes_frame
                && flow.saves_link
                && !has_record
                && state.is_some_and(|state| state.has_frame),
            reuses_frame_pointer: saves_frame_pointer && !makes_frame && !has_record,
            link_may_be_stale: state.is_none_or(|state| state.link_saved) || !flow.returns,
            returns: flow.returns && !flow.returns_from_trap,
            jumps_out: flow.jumps_out,
            is_outermost: function.contains(&entry_point)
                || row.is_some_and(|row| row.return_address == Rule::Undefined),
            function,
            row,
            state,
            abi,
        })
    }

    pub fn has_cfi(&self) -> bool {
        self.row.is_some()
    }

    /// Unwinds one frame: the return address, which may be signed, and the caller's registers.
    pub fn step(
        &self,
        registers: Registers,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<(u64, Registers)> {
        let word = u64::from(self.abi.word_size);
        // CFI may lag behind an epilogue, but a link register that is not saved is right.
        let link = registers.link.filter(|_| self.abi.has_link_register && !self.link_may_be_stale);
        let by_cfi = self.row.and_then(|row| row.step(registers, &mut read));
        if let Some((address, caller)) = by_cfi {
            return Some((link.unwrap_or(address), caller));
        }
        let (address, stack_pointer, frame_pointer) = if self.has_record {
            let record = registers.frame_pointer?.wrapping_sub(self.abi.record_below);
            // On AArch64 the record may lie anywhere in its frame.
            let is_at_top = !self.abi.has_link_register || self.abi.record_below != 0;
            let above = is_at_top.then(|| record.wrapping_add(2 * word));
            (read(record.wrapping_add(word))?, above, read(record))
        } else if self.abi.record_below != 0 && self.state.is_some_and(|state| state.has_frame) {
            // GCC's leaves on RISC-V save the frame pointer alone, where others have the return address.
            let below = if self.has_unfinished_record { 2 * word } else { word };
            (link?, registers.frame_pointer, read(registers.frame_pointer?.wrapping_sub(below)))
        } else if self.abi.has_link_register {
            (link?, registers.stack_pointer, registers.frame_pointer)
        } else {
            let depth = self.state.filter(|_| self.returns || self.has_cfi())?.depth?;
            let at = registers.stack_pointer?.wrapping_add_signed(depth.into());
            (read(at)?, Some(at.wrapping_add(word)), registers.frame_pointer)
        };
        Some((address, Registers { stack_pointer, frame_pointer, link: None }))
    }

    /// What should be the return address, the surest first. `top` gives the words from the stack
    /// pointer up.
    pub fn return_addresses(
        &self,
        link: Option<u64>,
        top: impl Fn(usize) -> Option<u64>,
    ) -> impl Iterator<Item = u64> {
        let word_size = u64::from(self.abi.word_size);
        let read = |offset: u64| {
            top(usize::try_from(offset / word_size)
                .ok()
                .filter(|_| offset.is_multiple_of(word_size))?)
        };
        // Samples do not record the stack pointer, so addresses count from it.
        let registers = Registers { stack_pointer: Some(0), frame_pointer: None, link };
        let by_cfi = self.row.and_then(|row| row.step(registers, read)).map(|(address, _)| address);
        let by_code = match self.abi.has_link_register {
            true => link,
            false => self.state.and_then(|state| read(state.depth?.try_into().ok()?)),
        };
        // CFI may lag behind an epilogue, but a link register that is not saved is right.
        let code_first = self.abi.has_link_register && !self.link_may_be_stale;
        if code_first { [by_code, by_cfi] } else { [by_cfi, by_code] }.into_iter().flatten()
    }
}
