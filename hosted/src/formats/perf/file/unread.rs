//! What a perf.data can hold that perfmon makes no use of, so that a report can say so.

use crate::formats::perf::attr::{Attr, branch, sample};

/// The fields of samples, by their bits.
const FIELDS: [(u32, &str); 11] = [
    (3, "data addresses"),
    (14, "weights"),
    (15, "data sources"),
    (17, "transactions"),
    (18, "registers at the interrupt"),
    (19, "physical addresses"),
    (20, "samples of a hardware trace"),
    (21, "cgroups"),
    (22, "page sizes"),
    (23, "page sizes"),
    (24, "weights"),
];
const FIRST_UNKNOWN_FIELD: u32 = 25;

pub fn in_samples(attr: &Attr) -> impl Iterator<Item = &'static str> {
    let has_calls =
        attr.samples(sample::BRANCH_STACK) && attr.branch_sample_type & branch::CALL_STACK != 0;
    let others = [
        (has_calls, "call stacks from last-branch records (--call-graph lbr)"),
        (
            attr.sample_type >> FIRST_UNKNOWN_FIELD != 0,
            "fields of samples that are newer than this perfmon",
        ),
    ];
    let fields = FIELDS.map(|(bit, what)| (attr.samples(1 << bit), what));
    fields.into_iter().chain(others).filter_map(|(is_there, what)| is_there.then_some(what))
}

/// What a record of this type holds, unless it is read or only serves perf's own bookkeeping.
pub fn in_record(kind: u32) -> Option<&'static str> {
    match kind {
        1..=7 | 9 | 10 | 13..=20 | 22 => None,
        64..=69 | 73 | 74 | 78..=84 => None,
        8 => Some("counts of single threads (-s)"),
        11 | 12 | 21 | 70..=72 => {
            Some("a hardware trace, such as Intel PT's, CoreSight's or SPE's")
        }
        75..=77 => Some("the counts of `perf stat record`"),
        _ => Some("records that are newer than this perfmon"),
    }
}
