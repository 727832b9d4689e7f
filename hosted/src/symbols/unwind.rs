//! Unwinds a stack from its registers and memory: by CFI, and by the code itself where there is none.

use std::rc::Rc;

use perfmon_core::record::{Address, CutCause};

use super::binary::Binary;
use crate::arch::Registers;

const MAX_FRAMES: usize = 1024;

/// What a stack is unwound in.
pub trait Program {
    /// The file that is mapped at `address`, and that address as the file is linked.
    fn file_at(&mut self, address: u64) -> Option<(Rc<Binary>, u64)>;
    /// The word of the stack at `address`.
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// Adds the return addresses of the code at `pc` to `frames`, and says why they end early, if they do.
///
/// A word is taken for a return address only if a call comes before the place that it points to.
pub fn unwind(
    program: &mut impl Program,
    pc: u64,
    mut registers: Registers,
    frames: &mut Vec<Address>,
) -> Option<CutCause> {
    let mut place = program.file_at(pc);
    for _ in 0..MAX_FRAMES {
        let known = place.and_then(|(file, linked)| Some((file.frame_layout_at(linked)?, file)));
        let Some((layout, file)) = known else {
            return Some(CutCause::NoFramePointer);
        };
        if layout.is_outermost {
            return None;
        }
        let mut is_unreadable = false;
        let stepped = layout.step(registers, |address| {
            program.word(address).or_else(|| {
                is_unreadable = true;
                None
            })
        });
        let Some((address, caller)) = stepped else {
            let cause = if is_unreadable { CutCause::Bounds } else { CutCause::NoFramePointer };
            // What never returns starts a CPU, a thread or a trap, and has no caller. But a
            // compiler also drops the return address of a panic, which something calls.
            let has_caller = layout.returns
                || layout.has_cfi() && (is_unreadable || file.is_called(layout.function.start));
            return has_caller.then_some(cause);
        };
        let unsigned = file.machine.unsigned(address, pc);
        let called = [address].into_iter().chain(unsigned).find_map(|address| {
            let (file, linked) = program.file_at(address.wrapping_sub(1))?;
            (!file.rules_out_call_at(linked)).then_some((address, (file, linked)))
        });
        let Some((address, call)) = called else {
            return (layout.returns && address != 0).then_some(CutCause::NoFramePointer);
        };
        frames.push(Address::new(address));
        (place, registers) = (Some(call), caller);
    }
    Some(CutCause::Depth)
}
