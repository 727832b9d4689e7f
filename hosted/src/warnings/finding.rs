//! What every kind of warning says, and the cure that several share.

use perfmon_core::record::Arch;

use crate::trace::description::Description;

pub trait Finding {
    /// What is wrong, in a sentence.
    fn fault(&self) -> String;
    /// What to do, in a sentence or two.
    fn cure(&self) -> String;
    /// Both in a few words.
    fn brief(&self) -> String;
}

/// How to sample code that masks interrupts.
#[derive(Clone, Copy)]
pub struct Wiring {
    pub interrupt: &'static str,
    pub page: &'static str,
}

impl Wiring {
    pub fn of(description: &Description) -> Self {
        let (interrupt, page) = match description.arch {
            Arch::Aarch64 => ("an FIQ or by priority", "docs/interrupts-aarch64.md"),
            Arch::X86_64 | Arch::X86 => ("an NMI", "docs/interrupts-x86-64.md"),
            Arch::Riscv64 | Arch::Riscv32 => {
                ("M-mode or a software event", "docs/interrupts-risc-v.md")
            }
            _ => ("an interrupt that is never masked", "docs/troubleshooting.md"),
        };
        Self { interrupt, page }
    }

    pub fn cure(self) -> String {
        format!(
            "To see code that masks interrupts, sample from {} ({}).",
            self.interrupt, self.page
        )
    }
}
