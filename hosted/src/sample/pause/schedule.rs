//! When to pause, and which pauses give samples.
//!
//! QEMU's emulator stops a CPU only between blocks of code, so a pause finds the block after the one
//! that took the time. With one instruction in a block that does no harm, but the guest is 6 to 80
//! times slower. So the guest runs at full speed for half of the time, and is sampled in stretches
//! with one instruction in a block.
//!
//! A shorter stretch for each sample would be wrong: a pause mostly comes just after whatever is slow,
//! such as a device, and the code that follows would get that time.

use std::time::Duration;

use anyhow::Result;

use crate::formats::gdb::{Remote, Run};

/// Some 250,000 instructions.
const LEAST_STRETCH: Duration = Duration::from_millis(3);
/// A pause that takes this long to come about may have waited for one slow instruction.
const SLOW: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
enum Phase {
    /// Every pause is exact, so there are no stretches.
    Even,
    FullSpeed,
    /// The first pause of a stretch may find the guest where it was, so it gives no sample.
    Settling,
    Stretch {
        left: Duration,
    },
}

pub struct Schedule {
    /// Between samples, on average.
    pub interval: Duration,
    phase: Phase,
    /// The monitor's command for blocks of one instruction.
    command: &'static str,
    /// How long pauses have lately taken to come about.
    usual_delay: Duration,
    at_full_speed: Duration,
    in_stretches: Duration,
}

impl Schedule {
    pub fn even(interval: Duration) -> Self {
        let (phase, usual_delay, (at_full_speed, in_stretches)) =
            (Phase::Even, SLOW / 2, Default::default());
        Self { interval, phase, command: "", usual_delay, at_full_speed, in_stretches }
    }

    /// For QEMU's emulator, whose guest is stopped. `translator` is what `info jit` has said.
    pub fn for_emulator(interval: Duration, qemu: &mut Remote, translator: &str) -> Result<Self> {
        let status = qemu.line.ask_monitor("info status")?.unwrap_or_default();
        // The user has asked for such blocks throughout.
        if translator.contains("one-insn-per-tb: on") || status.contains("single step") {
            return Ok(Self::even(interval));
        }
        let command =
            if translator.contains("one-insn-per-tb") { "one-insn-per-tb" } else { "singlestep" };
        qemu.line.ask_monitor(&format!("{command} on"))?;
        qemu.last_command = Some(format!("{command} off"));
        Ok(Self { command, phase: Phase::Settling, ..Self::even(interval) })
    }

    /// How long the guest is to run next. It is random, so that it cannot fall into step with the guest.
    pub fn next_run(&self) -> Duration {
        let around = |mean: Duration| mean.mul_f64(0.5 + fastrand::f64());
        match self.phase {
            Phase::Even => around(self.interval),
            Phase::Settling | Phase::Stretch { .. } => around(self.interval / 2),
            // With this distribution, any moment is as likely as any other to start a stretch.
            Phase::FullSpeed => {
                (self.stretch() - self.interval / 2).mul_f64(-(1.0 - fastrand::f64()).ln())
            }
        }
    }

    /// Whether the next pause gives samples.
    pub fn samples(&self) -> bool {
        matches!(self.phase, Phase::Even | Phase::Stretch { .. })
    }

    /// Takes note of a run of this `length`, and gives what its samples weigh in relation to that.
    ///
    /// That is 2 by the plan. A busy host upsets the plan, and the guest does nearly all its work at
    /// full speed, so the weights are made to add up to twice that time.
    pub fn scale(&mut self, length: Duration) -> f64 {
        match self.phase {
            Phase::Even => return 1.0,
            Phase::FullSpeed => self.at_full_speed += length,
            Phase::Settling => {}
            Phase::Stretch { .. } => self.in_stretches += length,
        }
        let first = 4 * self.stretch();
        2.0 * (first + self.at_full_speed).div_duration_f64(first + self.in_stretches)
    }

    /// Prepares the paused guest for what follows its `run`.
    pub fn advance(&mut self, run: &Run, qemu: &mut Remote) -> Result<()> {
        let mut switch = |to| qemu.line.ask_monitor(&format!("{} {to}", self.command)).map(drop);
        match self.phase {
            Phase::Even => {}
            // Otherwise stretches would crowd behind a slow instruction.
            Phase::FullSpeed if run.delay > SLOW.max(2 * self.usual_delay) => {
                self.usual_delay += SLOW / 8
            }
            Phase::FullSpeed => {
                self.phase = Phase::Settling;
                switch("on")?;
            }
            Phase::Settling => self.phase = Phase::Stretch { left: self.stretch() },
            Phase::Stretch { left } if left > self.interval / 2 => {
                self.phase = Phase::Stretch { left: left - self.interval / 2 };
                self.usual_delay = (7 * self.usual_delay + run.delay) / 8;
            }
            Phase::Stretch { .. } => {
                self.phase = Phase::FullSpeed;
                switch("off")?;
            }
        }
        Ok(())
    }

    fn stretch(&self) -> Duration {
        LEAST_STRETCH.max(3 * self.interval)
    }
}
