//! Turns what a sample recorded of its stack into its callers.

use perfmon_core::record::{Privilege, Stack};

use super::{Origin, Symbolizer};

impl Symbolizer<'_> {
    /// Fills `places` with a sample's own and its callers', innermost first.
    pub fn stack(&mut self, origin: Origin, pc: u64, stack: &Stack<'_>, places: &mut Vec<usize>) {
        places.clear();
        places.push(self.place(origin, pc));
        let first_frame = stack.frames.first().map(|frame| frame.get());
        if let Some(link) = stack.link.filter(|link| Some(*link) != first_frame) {
            let caller = self.place(origin, link.wrapping_sub(1));
            places.extend(self.is_missing_caller(caller, places[0]).then_some(caller));
        }
        let frames = stack.frames.iter().enumerate().filter(|(_, frame)| frame.get() != 0);
        for (index, frame) in frames {
            let privilege = match origin.privilege {
                Privilege::Kernel if index >= stack.kernel_frames => Privilege::User,
                same => same,
            };
            // A return address lies after its call, perhaps in the next function. Where user code
            // entered the kernel is no return address.
            let entry = privilege != origin.privilege && index == stack.kernel_frames;
            places.push(self.place(
                Origin { privilege, ..origin },
                frame.get().wrapping_sub(u64::from(!entry)),
            ));
        }
    }

    /// Once a function has made a call, its link register points into itself or holds anything.
    fn is_missing_caller(&self, caller: usize, sampled: usize) -> bool {
        let (caller, sampled) = (&self.places[caller], &self.places[sampled]);
        caller.function != sampled.function
            && self.functions[caller.function].named
            && self.functions[sampled.function].named
            && !caller
                .binary
                .as_ref()
                .is_some_and(|(binary, address)| binary.rules_out_call_at(*address))
    }
}
