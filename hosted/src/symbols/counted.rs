//! Names for a counted trace, whose stacks are true as they are and whose samples are runs of code.

use perfmon_core::record::{Address, Privilege, Stack};

use super::callers::Callers;
use super::{Origin, Place, Symbolizer};
use crate::trace::description::pages::PAGE_BYTES;

impl Symbolizer {
    pub(super) fn settle_counted(
        &mut self,
        origin: Origin,
        pc: u64,
        stack: &Stack<'_>,
        callers: &mut Callers,
    ) {
        let handlers = stack.frames.strip_suffix(&[Address::new(Stack::INTERRUPT)]);
        callers.is_interrupt = handlers.is_some();
        callers.cut = stack.cut_short.then_some(stack.cause);
        callers.calls.push(self.call_at(origin, pc, pc));
        let mut has_left = false;
        for (index, frame) in handlers.unwrap_or(stack.frames).iter().enumerate() {
            let (address, is_mark) = (frame.get(), frame.get() == Stack::TAIL_CALL);
            let is_dropped = std::mem::replace(&mut has_left, is_mark) && !self.tail_callers;
            if !is_mark && !is_dropped {
                let is_user = origin.privilege == Privilege::Kernel && index >= stack.kernel_frames;
                let privilege = if is_user { Privilege::User } else { origin.privilege };
                let origin = Origin { privilege, ..origin };
                callers.calls.push(self.call_at(origin, address, address.wrapping_sub(1)));
            }
        }
        self.choose_among_shared(&mut callers.calls);
        callers.calls.dedup_by(|outer, inner| {
            self.is_firmware(outer.place) && self.is_firmware(inner.place)
        });
    }

    /// How many bytes from `place` on are sure to have its symbol.
    pub fn bytes_left_in_symbol(&self, place: usize) -> u64 {
        let Place { address, binary, kept, function, .. } = &self.places[place];
        let left = match binary {
            _ if !self.functions[*function].named => None,
            _ if let Some((file, linked)) = *kept => {
                self.description.kept[file].symbol_at(linked).map(|symbol| symbol.end - linked)
            }
            None if self.is_firmware(place) => Some(PAGE_BYTES - address % PAGE_BYTES),
            Some((binary, linked)) => binary.function_at(*linked).map(|range| range.end - linked),
            None => self.files.kernel_symbols().end_of(*address).map(|end| end - address),
        };
        left.unwrap_or(0)
    }

    /// Whether nothing at all is known of `place`, so that it is called by its address.
    pub fn is_nameless(&self, place: usize) -> bool {
        let Place { function, innermost, .. } = &self.places[place];
        !self.functions[*function].named
            && innermost.function == *function
            && innermost.source.is_none()
    }

    /// Whether `address` is worth looking up, which takes memory.
    pub fn may_have_name(&self, origin: Origin, address: u64) -> bool {
        self.may_be_code(origin, address) || self.files.kernel_symbols().end_of(address).is_some()
    }
}
