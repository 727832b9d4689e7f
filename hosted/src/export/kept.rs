//! The records that an export of whole records writes. No other format has runs of instructions.

use anyhow::Result;
use hashbrown::HashMap;
use perfmon_core::EventId;
use perfmon_core::record::{Data, Record};

use crate::profile::{Filter, Profile, Records};
use crate::symbols::Symbolizer;
use crate::text::{grouped, tell};
use crate::trace::Damage;
use crate::trace::description::Description;

/// The most samples of one event that a timeline gets.
const MAX_SAMPLES: u64 = 250_000;

/// The period of each event of a counted trace, for viewers that count samples and do not weigh them.
#[derive(Default)]
pub struct Periods(pub HashMap<EventId, u64>);

impl Periods {
    pub fn new(profile: Option<&Profile>, description: &Description) -> Self {
        let Some(profile) = profile.filter(|_| description.source.is_exact) else {
            return Self::default();
        };
        let periods = profile.events(description).into_iter().map(|event| {
            let least = profile.tally(event).weight.div_ceil(MAX_SAMPLES);
            let digits = least.saturating_sub(1).checked_ilog10();
            let period = digits.map_or(1, |digits| 10_u64.pow(digits + 1));
            if period != 1 {
                let (name, period) = (&description.event(event).name, grouped(period));
                tell(format_args!(
                    "this format gets one sample for every {period} {name}; pprof and folded are \
                     exact"
                ));
            }
            (event, period)
        });
        Self(periods.collect())
    }
}

/// Calls `each` with `user`, what the filter keeps, and every task's count, whose epoch names the
/// next task. A run becomes a sample for each of its instructions, which weighs how often that ran
/// or, if its event has one of `periods`, a sample for each period.
pub fn read<U: AsMut<Symbolizer>>(
    records: &mut Records,
    filter: &Filter,
    periods: &Periods,
    user: &mut U,
    mut each: impl FnMut(&mut U, &Record<'_>) -> Result<()>,
) -> Result<Option<Damage>> {
    let mut unsampled = HashMap::new();
    records.read(user, |user, record, piece| {
        let (sample, piece) = match (&record.data, piece) {
            (Data::TaskCount(_), _) => return each(user, record),
            _ if !filter.keeps(record, user.as_mut()) => return Ok(()),
            (Data::Sample(sample), Some(piece)) => (sample, piece),
            _ => return each(user, record),
        };
        let period = periods.0.get(&sample.event).copied();
        let rest = unsampled.entry((sample.event, record.cpu)).or_insert(period.unwrap_or(0) / 2);
        let weight = period.unwrap_or(piece.times).max(1);
        for address in piece.run.addresses(piece.pc) {
            *rest += piece.times;
            while *rest >= weight {
                *rest -= weight;
                let mut sample = *sample;
                (sample.pc, sample.weight) = (Some(address), weight);
                each(user, &Record::new(record.cpu, record.time, sample))?;
            }
        }
        Ok(())
    })
}
