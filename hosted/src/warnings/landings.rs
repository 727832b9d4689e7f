//! Where in a program an interrupt lands that had to wait until it was unmasked.
//!
//! That is not always the next instruction: x86's `sti` takes effect one later, a CPU may run a few
//! more, and any of those may be a jump or a return. So the code's flow is followed.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};

use crate::arch::{Effect, Instruction};
use crate::symbols::Binary;

/// How many instructions after an unmasking one the interrupt may land.
const LANDING_STEPS: usize = 4;
/// How many instructions an idle loop may run from its wait to its unmasking, unoptimised.
const IDLE_STEPS: usize = 48;
/// How many instructions are searched for the end of a loop.
const LOOP_STEPS: usize = 64;

/// An instruction that lets waiting interrupts in.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Opening {
    pub address: u64,
    pub is_system_call: bool,
}

#[derive(Default)]
pub struct Landings {
    openings: HashMap<u64, Opening>,
    /// The openings that follow a wait, each with whether the way there leads through no call.
    after_wait: HashMap<u64, bool>,
    /// The return addresses of the calls on those ways.
    idle_calls: HashSet<u64>,
}

impl Landings {
    pub fn of(binary: &Binary) -> Self {
        let (flow, mut found) = (Flow::new(binary), Self::default());
        for (index, instruction) in flow.code.iter().enumerate() {
            match instruction.effect {
                Effect::Unmask | Effect::SystemCall => found.add_opening(&flow, index),
                Effect::Wait => found.add_wait(&flow, index),
                _ => {}
            }
        }
        found
    }

    fn add_opening(&mut self, flow: &Flow<'_>, start: usize) {
        let Instruction { address, effect, .. } = flow.code[start];
        let opening = Opening { address, is_system_call: effect == Effect::SystemCall };
        // An interrupt that waited through a system call is taken before any user instruction.
        let steps = if opening.is_system_call { 1 } else { LANDING_STEPS };
        flow.walk(start, steps, |index, _| {
            let Instruction { address, effect, .. } = flow.code[index];
            // A loop of its own gathers samples by running.
            let lands = !flow.is_in_loop_without(index, start);
            if lands {
                self.openings.entry(address).or_insert(opening);
            }
            lands && !matches!(effect, Effect::Wait | Effect::Unmask | Effect::SystemCall)
        });
    }

    fn add_wait(&mut self, flow: &Flow<'_>, start: usize) {
        flow.walk(start, IDLE_STEPS, |index, called| {
            let Instruction { address, effect, .. } = flow.code[index];
            match effect {
                Effect::Unmask => *self.after_wait.entry(address).or_default() |= !called,
                Effect::Call(_) => {
                    self.idle_calls.extend(flow.code.get(index + 1).map(|next| next.address))
                }
                _ => {}
            }
            effect != Effect::Unmask
        });
    }

    /// The opening just before `pc`, unless it is an idle loop's. An idle loop may unmask through a
    /// function that other code calls too, and then the return addresses in `callers` tell.
    pub fn opening_before(&self, pc: u64, callers: &[u64]) -> Option<Opening> {
        let opening = *self.openings.get(&pc)?;
        let is_idle = self.after_wait.get(&opening.address).is_some_and(|directly| {
            *directly
                || callers.is_empty()
                || callers.iter().any(|caller| self.idle_calls.contains(caller))
        });
        (!is_idle).then_some(opening)
    }
}

/// A program's instructions, which are named by their index, and which may follow which.
struct Flow<'a> {
    binary: &'a Binary,
    code: Vec<Instruction>,
    /// The instructions after the direct calls of each function.
    return_sites: HashMap<u64, Vec<usize>>,
}

impl<'a> Flow<'a> {
    fn new(binary: &'a Binary) -> Self {
        let (code, mut return_sites) = (binary.instructions(), HashMap::<_, Vec<_>>::new());
        for (index, instruction) in code.iter().enumerate() {
            if let Effect::Call(Some(target)) = instruction.effect
                && let Some(function) = binary.symbol_at(target).and_then(|symbol| symbol.start)
            {
                return_sites.entry(function).or_default().push(index + 1);
            }
        }
        Self { binary, code, return_sites }
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.code.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    /// Visits what can run in the `steps` after `start`, and goes on from where `visit` says so.
    /// `visit` also learns whether the way has led through a call.
    fn walk(&self, start: usize, steps: usize, mut visit: impl FnMut(usize, bool) -> bool) {
        let mut seen = HashSet::new();
        let mut queue = VecDeque::from([(start, steps, Vec::new())]);
        while let Some((index, left, mut calls)) = queue.pop_front() {
            let Instruction { address, effect, .. } = self.code[index];
            let next: Vec<_> = match effect {
                Effect::Branch(to) => self.index_of(to).into_iter().chain([index + 1]).collect(),
                Effect::Jump(to) => to.and_then(|to| self.index_of(to)).into_iter().collect(),
                Effect::Call(to) => {
                    calls.push(index + 1);
                    to.and_then(|to| self.index_of(to)).into_iter().collect()
                }
                Effect::Return => calls.pop().map(|site| vec![site]).unwrap_or_else(|| {
                    let function = self.binary.symbol_at(address).and_then(|symbol| symbol.start);
                    function
                        .and_then(|start| self.return_sites.get(&start))
                        .cloned()
                        .unwrap_or_default()
                }),
                Effect::ReturnFromTrap => Vec::new(),
                _ => vec![index + 1],
            };
            for next in next.into_iter().filter(|next| *next < self.code.len()) {
                if seen.insert(next) && visit(next, !calls.is_empty()) && left > 1 {
                    queue.push_back((next, left - 1, calls.clone()));
                }
            }
        }
    }

    /// Whether `index` is in a short loop that can go round without `outsider` or a call.
    fn is_in_loop_without(&self, index: usize, outsider: usize) -> bool {
        let (here, outsider) = (self.code[index].address, self.code[outsider].address);
        let ahead = self.code[index..].iter().take(LOOP_STEPS);
        for instruction in ahead {
            match instruction.effect {
                Effect::Branch(to) | Effect::Jump(Some(to)) if to <= here => {
                    let body = self.index_of(to).map(|head| &self.code[head..=index]);
                    let calls = |earlier: &Instruction| matches!(earlier.effect, Effect::Call(_));
                    return !(to..=instruction.address).contains(&outsider)
                        && body.is_some_and(|body| !body.iter().any(calls));
                }
                Effect::None | Effect::Branch(_) | Effect::Wait => {}
                _ => break,
            }
        }
        false
    }
}
