//! Stacks that are cut short or miss a caller, so that the callers' totals are too low.

use perfmon_core::EventId;
use perfmon_core::record::CutCause;

use super::finding::Finding;
use crate::profile::{Profile, StackFaults};
use crate::symbols::Symbolizer;
use crate::text::percent;
use crate::trace::description::{Description, FRAME_POINTERS};

/// The share of samples, in percent, from which one fault gets the warning.
const LARGE: f64 = 5.0;

/// One thing that is wrong with some stacks.
pub struct StackFault {
    pub samples: u64,
    /// Follows a share of the stacks.
    pub what: &'static str,
    pub cure: &'static str,
}

/// Those that occur, the most frequent first.
pub fn stack_faults(faults: &StackFaults, description: &Description) -> Vec<StackFault> {
    let (bounds, (no_way_on, its_cure)) =
        (description.source.out_of_bounds, description.source.no_way_on);
    let cut = |cause, what, cure| StackFault { samples: faults.cut_by(cause), what, cure };
    let mut all = vec![
        cut(
            CutCause::Depth,
            "cut at the depth limit",
            "raise the stack depth, if it is not at its most",
        ),
        cut(CutCause::Bounds, "cut where the walk left the stack's bounds", bounds),
        cut(CutCause::NoFramePointer, no_way_on, its_cure),
        cut(
            CutCause::Unknown,
            "cut for no recorded reason",
            "check the stack depth, the StackBounds and the frame pointers",
        ),
        StackFault {
            samples: faults.unrecorded_callers,
            what: "missing the caller of a function with no frame yet",
            cure: "record the link register or, on x86, the top of the stack",
        },
        StackFault {
            samples: faults.missing_callers - faults.unrecorded_callers,
            what: "missing the caller of a function with no frame pointer",
            cure: FRAME_POINTERS,
        },
    ];
    // The cures are for walks, and a counted trace has none.
    all.retain(|fault| fault.samples != 0 && !description.source.is_exact);
    all.sort_by_key(|fault| std::cmp::Reverse(fault.samples));
    all
}

pub struct Broken {
    /// In percent of the samples.
    share: f64,
    worst: StackFault,
}

pub fn find(profile: &Profile, symbolizer: &mut Symbolizer, event: EventId) -> Option<Broken> {
    if symbolizer.description().source.is_exact {
        return None;
    }
    let mut faults = StackFaults::default();
    profile.for_each_settled(symbolizer, Some(event), |_, _, entry, callers| {
        faults.add(entry, callers)
    });
    let worst = stack_faults(&faults, &symbolizer.description()).into_iter().next()?;
    let share = percent(worst.samples, profile.tally(event).samples);
    (share >= LARGE).then_some(Broken { share, worst })
}

impl Finding for Broken {
    fn fault(&self) -> String {
        format!(
            "{:.1}% of stacks are {}, so the totals of their callers are too low.",
            self.share, self.worst.what
        )
    }

    fn cure(&self) -> String {
        format!("To see them, {} (docs/troubleshooting.md).", self.worst.cure)
    }

    fn brief(&self) -> String {
        format!("{:.0}% of stacks are {}", self.share, self.worst.what)
    }
}
