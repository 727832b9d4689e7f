//! What every kind of warning says, and the cure that several share.

use crate::arch::{self, Wiring};
use crate::trace::description::Description;

pub trait Finding {
    /// What is wrong, in a sentence.
    fn fault(&self) -> String;
    /// What to do, in a sentence or two.
    fn cure(&self) -> String;
    /// Both in a few words.
    fn brief(&self) -> String;
}

pub fn wiring_of(description: &Description) -> Wiring {
    arch::of(description.arch).map_or(Wiring::UNKNOWN, |it| it.wiring)
}

pub fn cure_by(Wiring { interrupt, page }: Wiring) -> String {
    format!("To see code that masks interrupts, sample from {interrupt} ({page}).")
}
