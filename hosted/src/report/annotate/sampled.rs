//! The samples that were taken in the chosen functions, or in code that is inlined into them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use hashbrown::HashMap;

use crate::profile::{Functions, Profile, Tally, functions_called};
use crate::symbols::{Frame, Origin, Symbolizer};

pub struct Sampled {
    pub functions: BTreeSet<usize>,
    /// By place, each with the origin of one of its samples.
    pub places: BTreeMap<usize, (Tally, Origin)>,
    pub sum: Tally,
    /// The weight of all samples, in other functions too.
    pub whole: u64,
}

impl Sampled {
    pub fn new(wanted: &str, profile: &Profile, symbolizer: &mut Symbolizer) -> Result<Self> {
        let all = Functions::new(profile, symbolizer, profile.event);
        let weights: HashMap<_, _> =
            all.rows.iter().map(|row| (row.function, row.own.weight)).collect();
        let functions = functions_called(wanted, &weights, symbolizer)?.into_iter().collect();
        let (places, sum, whole) = (BTreeMap::new(), Tally::default(), all.all.weight);
        let mut this = Self { functions, places, sum, whole };
        for (place, (tally, origin)) in profile.places(symbolizer) {
            if !this.frames_within(place, symbolizer).is_empty() {
                this.places.insert(place, (tally, origin));
                this.sum += tally;
            }
        }
        let mut places = this.places.keys().map(|place| &symbolizer.places[*place]);
        ensure!(
            places.all(|place| place.kept.is_none() || place.binary.is_some()),
            "today's source may not be that of `{wanted}`; give the build that was profiled with \
             --elf, or use `report --by line`"
        );
        ensure!(
            this.sum.samples != 0,
            "all the samples of `{wanted}` are in functions that it calls; `report --tree --focus` \
             shows which"
        );
        Ok(this)
    }

    /// The frames at `place` from the innermost to a chosen function's, if one is among them.
    pub fn frames_within<'a>(&self, place: usize, symbolizer: &'a Symbolizer) -> &'a [Frame] {
        let frames = symbolizer.frames(place);
        let outermost = frames.iter().rposition(|frame| self.functions.contains(&frame.function));
        &frames[..outermost.map_or(0, |index| index + 1)]
    }
}
