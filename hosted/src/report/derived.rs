//! Figures that come from two events, such as instructions per cycle.

const CYCLES: &[&str] =
    &["cycles", "cpu-cycles", "cpu_cycles", "cycle_counter", "unhalted_core_cycles"];
const INSTRUCTIONS: &[&str] = &["instructions", "inst_retired", "instructions_retired"];
const BRANCHES: &[&str] = &[
    "branches",
    "branch-instructions",
    "br_retired",
    "pc_write_retired",
    "branch_instructions_retired",
];
const BRANCH_MISSES: &[&str] =
    &["branch-misses", "br_mis_pred_retired", "br_mis_pred", "branch_misses_retired"];

struct Formula {
    name: &'static str,
    above: &'static [&'static str],
    below: &'static [&'static str],
    percent: bool,
}

const FORMULAS: [Formula; 6] = [
    Formula { name: "instructions per cycle", above: INSTRUCTIONS, below: CYCLES, percent: false },
    Formula { name: "branch miss rate", above: BRANCH_MISSES, below: BRANCHES, percent: true },
    Formula {
        name: "cache miss rate",
        above: &["cache-misses"],
        below: &["cache-references"],
        percent: true,
    },
    Formula {
        name: "LLC miss rate",
        above: &["llc_misses"],
        below: &["llc_references"],
        percent: true,
    },
    Formula {
        name: "L1D miss rate",
        above: &["l1d_cache_refill"],
        below: &["l1d_cache"],
        percent: true,
    },
    Formula {
        name: "L2D miss rate",
        above: &["l2d_cache_refill"],
        below: &["l2d_cache"],
        percent: true,
    },
];

/// A formula with the positions of its two events in a list.
pub struct Ratio {
    pub name: String,
    above: usize,
    below: usize,
    percent: bool,
}

/// The ratios that `events` allow. Each is given by its name and the privilege levels that it
/// counts at, and only events of the same levels are divided.
pub fn ratios<L: PartialEq>(events: &[(&str, L)]) -> Vec<Ratio> {
    let split = |index: usize| events[index].0.split_once(':').unwrap_or((events[index].0, ""));
    let is_one_of = |index: &usize, names: &[&str]| {
        names.iter().any(|name| name.eq_ignore_ascii_case(split(*index).0))
    };
    let mut ratios = Vec::new();
    for formula in &FORMULAS {
        for above in (0..events.len()).filter(|index| is_one_of(index, formula.above)) {
            let below = (0..events.len()).find(|index| {
                is_one_of(index, formula.below) && events[*index].1 == events[above].1
            });
            let name = match split(above).1 {
                "" => formula.name.into(),
                modifiers => format!("{}:{modifiers}", formula.name),
            };
            ratios.extend(below.map(|below| Ratio {
                name,
                above,
                below,
                percent: formula.percent,
            }));
        }
    }
    ratios
}

impl Ratio {
    pub fn value(&self, counts: &[u64]) -> Option<f64> {
        (counts[self.below] != 0).then(|| counts[self.above] as f64 / counts[self.below] as f64)
    }

    pub fn show(&self, counts: &[u64]) -> String {
        match self.value(counts) {
            None => "-".into(),
            Some(value) if self.percent => format!("{:.2}%", 100.0 * value),
            Some(value) => format!("{value:.2}"),
        }
    }
}
