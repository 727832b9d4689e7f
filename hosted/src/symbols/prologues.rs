//! Follows a function's code from its entry, to learn at which instructions it has a frame.
//!
//! CFI alone cannot tell. Assembly has none and many kernels discard it. GCC's for AArch64 never
//! mentions the frame pointer's new value, and LLVM's lags behind the code or leaves epilogues out.

use std::collections::VecDeque;
use std::ops::Range;

use crate::arch::{Effect, Instruction, StackEffect};

/// What the function has done to the stack before an instruction runs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct State {
    /// The frame pointer points to this function's frame.
    pub has_frame: bool,
    /// The link register has been saved, so it may hold something else.
    pub link_saved: bool,
    /// The link register has been stored, and its copy is there even after it is loaded again.
    pub link_in_frame: bool,
    /// On x86, the bytes between the stack pointer and the return address.
    pub depth: Option<i32>,
    /// The depth without the frame.
    outer_depth: Option<i32>,
}

impl State {
    fn after(mut self, effect: StackEffect, word_size: i32) -> Self {
        let grown = |depth: Option<i32>, bytes| depth?.checked_add(bytes);
        match effect {
            StackEffect::None => {}
            StackEffect::Grow(bytes) => self.depth = grown(self.depth, bytes),
            StackEffect::SetStackPointer => self.depth = None,
            StackEffect::SetFramePointer => {
                (self.has_frame, self.outer_depth) = (true, grown(self.depth, -word_size));
            }
            StackEffect::SaveLink => (self.link_saved, self.link_in_frame) = (true, true),
            StackEffect::Restore { frame_pointer, link } => {
                self.link_saved &= !link;
                if frame_pointer {
                    self.depth = if self.has_frame {
                        self.outer_depth
                    } else {
                        grown(self.depth, -word_size)
                    };
                    self.has_frame = false;
                }
            }
        }
        self
    }
}

#[derive(Default)]
pub struct Flow {
    /// Each holds from its address to the next. `None` is code that the entry does not lead to.
    states: Vec<(u64, Option<State>)>,
    pub sets_frame_pointer: bool,
    pub saves_link: bool,
    pub returns: bool,
    pub returns_from_trap: bool,
    /// It may go on into another function, as by a tail call.
    pub jumps_out: bool,
}

impl Flow {
    /// `code` is all of the function at `range`.
    pub fn new(range: &Range<u64>, code: &[Instruction], word_size: u8) -> Self {
        let (mut flow, mut states) = (Self::default(), vec![None; code.len()]);
        let mut pending = VecDeque::from([(0, State { depth: Some(0), ..State::default() })]);
        let (mut at_indirect_jump, mut unreached) = (None::<State>, 0..code.len());
        let mut following = None;
        loop {
            // What nothing else leads to is taken for the cases of a jump table.
            let case = || at_indirect_jump.and_then(|state| Some((unreached.next()?, state)));
            let next = following.take().or_else(|| pending.pop_front()).or_else(case);
            let Some((index, state)) = next else { break };
            flow.jumps_out |= index == code.len();
            let Some(slot @ None) = states.get_mut(index) else { continue };
            *slot = Some(state);
            let Instruction { effect, stack_effect, .. } = code[index];
            let state = state.after(stack_effect, word_size.into());
            match effect {
                Effect::Return => flow.returns = true,
                Effect::ReturnFromTrap => flow.returns_from_trap = true,
                // A call may never return, so any other way to the next instruction counts first.
                Effect::Call(_) => pending.push_back((index + 1, state)),
                Effect::Jump(None) => {
                    flow.jumps_out = true;
                    at_indirect_jump = (at_indirect_jump.into_iter().chain([state]))
                        .max_by_key(|state| (state.has_frame, state.link_saved, state.depth));
                }
                Effect::Jump(Some(_)) => {}
                Effect::Branch(_) => pending.push_front((index + 1, state)),
                _ => following = Some((index + 1, state)),
            }
            if let Effect::Branch(target) | Effect::Jump(Some(target)) = effect {
                flow.jumps_out |= !range.contains(&target);
                if let Ok(index) = code.binary_search_by_key(&target, |it| it.address) {
                    pending.push_front((index, state));
                }
            }
        }
        let has = |effect| code.iter().any(|it| it.stack_effect == effect);
        flow.sets_frame_pointer = has(StackEffect::SetFramePointer);
        flow.saves_link = has(StackEffect::SaveLink);
        for (instruction, state) in code.iter().zip(states) {
            if flow.states.last().is_none_or(|(_, last)| *last != state) {
                flow.states.push((instruction.address, state));
            }
        }
        flow
    }

    pub fn state_at(&self, address: u64) -> Option<State> {
        self.states[..self.states.partition_point(|(start, _)| *start <= address)].last()?.1
    }
}
