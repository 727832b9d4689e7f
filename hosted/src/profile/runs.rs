//! Splits the runs of a counted trace where a view tells their instructions apart.
//!
//! Each distinct run is split once. All parts that the view cannot tell apart are given one
//! address, so that a stack has one entry for each function and not one for each run.

use hashbrown::HashMap;
use perfmon_core::EventId;
use perfmon_core::record::Sample;
use smallvec::SmallVec;

use crate::symbols::{Frame, Origin, Symbolizer};
use crate::trace::counted::Run;
use crate::trace::description::Layout;

/// What a view needs to know of where a sample was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Functions,
    /// Stacks by function, and beside them the exact addresses with their lines.
    Addresses,
    /// Stacks by line.
    Lines,
}

/// A part of a run, in one function or on one line.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    /// No other distinct piece has it, of any event. They count from 0.
    pub number: usize,
    /// Several functions have this code, and only a stack tells them apart.
    pub is_shared: bool,
    pub layout: Layout,
    pub pc: u64,
    pub run: Run<'a>,
    /// How often it ran.
    pub times: u64,
}

struct Part {
    number: usize,
    is_shared: bool,
    instructions: u32,
    pc: u64,
    stand_in: u64,
}

/// A run's event, address and sizes.
type Key = (EventId, Origin, u64, SmallVec<[u8; 16]>);
type Frames = SmallVec<[Frame; 1]>;
type Parts = SmallVec<[Part; 1]>;

pub struct Runs {
    by_line: bool,
    known: HashMap<Key, Parts>,
    stand_ins: HashMap<(Origin, Frames), u64>,
    parts: usize,
}

impl Runs {
    pub fn new(detail: Detail) -> Self {
        Self {
            by_line: detail == Detail::Lines,
            known: HashMap::new(),
            stand_ins: HashMap::new(),
            parts: 0,
        }
    }

    /// The pieces of `sample`, which is at `pc`, each with the address that stands in for it.
    #[inline]
    pub fn split<'a>(
        &mut self,
        origin: Origin,
        pc: u64,
        sample: &Sample<'a>,
        symbolizer: &mut Symbolizer,
    ) -> anyhow::Result<impl Iterator<Item = (u64, Piece<'a>)> + use<'_, 'a>> {
        // The other events' samples are of one instruction.
        let Run { mut calls, mut sizes } = Run::of(sample).unwrap_or(Run { calls: 0, sizes: &[0] });
        let (weight, instructions) = (sample.weight, sizes.len() as u64);
        let times = weight / instructions;
        anyhow::ensure!(
            times * instructions == weight,
            "the trace is malformed: a run of {instructions} instructions at {pc:#x} weighs {weight}"
        );
        let parts =
            self.known.entry((sample.event, origin, pc, sizes.into())).or_insert_with(|| {
                let starts =
                    starts(origin, Run { calls, sizes }.addresses(pc), self.by_line, symbolizer);
                let parts = starts.into_iter().map(|(pc, frames, instructions)| {
                    self.parts += 1;
                    let is_shared = frames
                        .iter()
                        .any(|it| !symbolizer.functions[it.function].shared_by.is_empty());
                    let stand_in = *self.stand_ins.entry((origin, frames)).or_insert(pc);
                    Part {
                        number: self.parts - 1,
                        is_shared,
                        instructions: instructions as u32,
                        pc,
                        stand_in,
                    }
                });
                parts.collect()
            });
        Ok(parts.iter().map(move |&Part { number, is_shared, instructions, pc, stand_in }| {
            let own;
            (own, sizes) = sizes.split_at(instructions as usize);
            let run = Run { calls: std::mem::take(&mut calls), sizes: own };
            (stand_in, Piece { number, is_shared, layout: origin.layout, pc, run, times })
        }))
    }
}

/// Each part's address, frames and number of instructions. Straight code with no name stays whole,
/// and so is called by its first address.
fn starts(
    origin: Origin,
    addresses: impl Iterator<Item = u64>,
    by_line: bool,
    symbolizer: &mut Symbolizer,
) -> Vec<(u64, Frames, usize)> {
    let by_symbol = !by_line && !symbolizer.shows_inlined();
    let mut parts = Vec::<(u64, Frames, usize)>::new();
    // Of the last part: the addresses that need no lookup, and its module if it has no name.
    let (mut alike, mut nameless_in) = (0..0, None);
    for address in addresses {
        let stays_nameless = nameless_in.is_some() && !symbolizer.may_have_name(origin, address);
        if !alike.contains(&address) && !stays_nameless {
            let place = symbolizer.place(origin, address);
            let shown =
                |frame: &Frame| Frame { source: frame.source.filter(|_| by_line), ..*frame };
            let frames: Frames = symbolizer.frames(place).iter().map(shown).collect();
            let module = symbolizer.functions[frames[0].function].module;
            let before = std::mem::replace(
                &mut nameless_in,
                symbolizer.is_nameless(place).then_some(module),
            );
            let goes_on = (before.is_some() && before == nameless_in)
                || parts.last().is_some_and(|(_, last, _)| *last == frames);
            parts.extend((!goes_on).then_some((address, frames, 0)));
            if by_symbol {
                alike = address..address.saturating_add(symbolizer.bytes_left_in_symbol(place));
            }
        }
        if let Some((.., instructions)) = parts.last_mut() {
            *instructions += 1;
        }
    }
    parts
}
