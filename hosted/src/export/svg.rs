//! A profile's flame graph, coloured by where the code ran.

use std::io::Write;

use anyhow::Result;
use perfmon_core::EventId;
use perfmon_core::record::Privilege;

use super::folded::unit;
use crate::flame::{CallTree, Colour, Heading, Look};
use crate::profile::Profile;
use crate::symbols::{Step, Symbolizer};
use crate::text::{counted, grouped, percent};
use crate::trace::description::NameId;
use crate::warnings::Warning;

const USER: Colour = Colour { fill: "rgb(140,190,240)", meaning: "user" };
const KERNEL: Colour = Colour { fill: "rgb(250,205,100)", meaning: "kernel" };
const PARTLY_MASKED: Colour = Colour { fill: "rgb(250,160,110)", meaning: "kernel, partly masked" };
const MASKED: Colour = Colour { fill: "rgb(240,105,105)", meaning: "interrupts masked" };
const OTHER: Colour = Colour { fill: "rgb(205,205,205)", meaning: "task, or not known" };

/// A function that is masked for most of its time has had its entry or exit sampled too.
const MASKED_PERCENT: f64 = 90.0;
const PARTLY_MASKED_PERCENT: f64 = 10.0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Task(NameId),
    Function(usize, Privilege),
}

#[derive(Default)]
struct Weights {
    all: u64,
    masked: u64,
}

pub fn write(
    profile: &Profile,
    symbolizer: &mut Symbolizer,
    event: EventId,
    warnings: &[Warning],
    out: &mut dyn Write,
) -> Result<()> {
    let (mut tree, mut path, mut samples) = (CallTree::<Key, Weights>::default(), Vec::new(), 0);
    profile.for_each_settled(symbolizer, Some(event), |symbolizer, _, entry, callers| {
        let mut privileges = callers.calls.iter().map(|call| call.privilege);
        for step in callers.steps() {
            match step {
                Step::Place(place) => {
                    let privilege = privileges.next().unwrap_or_default();
                    let frames = symbolizer.frames(place).iter();
                    path.extend(frames.map(|frame| Key::Function(frame.function, privilege)));
                }
                Step::Mark(name) => {
                    path.push(Key::Function(symbolizer.function_of_mark(name), Privilege::Unknown))
                }
            }
        }
        path.extend(entry.key.task_name.map(Key::Task));
        tree.add(path.drain(..).rev(), |weights| {
            weights.all = weights.all.saturating_add(entry.tally.weight);
            weights.masked = weights.masked.saturating_add(entry.masked);
        });
        samples += entry.tally.samples;
    });

    let (description, names) = (&symbolizer.description(), symbolizer.shown_names());
    let look = |key: &Key, weights: &Weights| {
        let masked = percent(weights.masked, weights.all);
        let (label, name) = match *key {
            Key::Task(name) => (description.name(name).into(), description.name(name).into()),
            Key::Function(it, _) => (names[it].clone(), symbolizer.functions.unique_name(it)),
        };
        let colour = match key {
            Key::Function(_, Privilege::User) => USER,
            Key::Function(_, Privilege::Kernel) if masked >= MASKED_PERCENT => MASKED,
            Key::Function(_, Privilege::Kernel) if masked >= PARTLY_MASKED_PERCENT => PARTLY_MASKED,
            Key::Function(_, Privilege::Kernel) => KERNEL,
            _ => OTHER,
        };
        let note =
            (weights.masked != 0).then(|| format!("{masked:.1}% of it ran with interrupts masked"));
        Look { label, name, note, colour }
    };
    let (scale, unit) = unit(profile, event, description.rate(event));
    let counts =
        format!("{}, {} lost", counted(samples, "sample"), grouped(profile.lost_samples()));
    let heading = Heading {
        title: format!("Flame graph: {}", description.event(event).name),
        remarks: [counts].into_iter().chain(warnings.iter().map(Warning::brief)).collect(),
        unit,
        legend: match description.masks_unseen() {
            Some(_) => &[USER, Colour { meaning: "kernel, masked or not", ..KERNEL }, OTHER],
            None => &[USER, KERNEL, PARTLY_MASKED, MASKED, OTHER],
        },
    };
    tree.draw(&heading, |weights| weights.all / scale, look, out)
}
