//! Samples whose task or program the trace cannot name.

use perfmon_core::EventId;
use perfmon_core::record::Privilege;

use super::finding::Finding;
use crate::profile::Profile;
use crate::text::{counted, percent};
use crate::trace::description::{Description, NameId};

/// How many of one event's samples lack each.
pub struct Unknown {
    pub tasks: u64,
    pub programs: u64,
    samples: u64,
    uses_epochs: bool,
}

impl Unknown {
    pub fn count(profile: &Profile, description: &Description, event: EventId) -> Self {
        let tasks = (profile.tasks.iter())
            .filter(|((id, task), _)| *id == event && task.name == Some(NameId::UNKNOWN));
        let programs = profile.entries(event).filter(|(_, entry)| {
            let (origin, stack) = (entry.origin(), profile.stack_of(entry));
            let user_pc = match origin.privilege {
                Privilege::User => Some(entry.key.pc),
                Privilege::Kernel => stack.frames.get(stack.kernel_frames).map(|pc| pc.get()),
                _ => None,
            };
            user_pc
                .is_some_and(|pc| description.spaces.is_unknown(origin.layout, Privilege::User, pc))
        });
        Self {
            tasks: tasks.map(|(_, cell)| cell.tally.samples).sum(),
            programs: programs.map(|(_, entry)| entry.tally.samples).sum(),
            samples: profile.tally(event).samples,
            uses_epochs: description.uses_epochs(),
        }
    }
}

pub fn find(profile: &Profile, description: &Description, event: EventId) -> Option<Unknown> {
    Some(Unknown::count(profile, description, event))
        .filter(|unknown| unknown.tasks != 0 || unknown.programs != 0)
}

impl Finding for Unknown {
    fn fault(&self) -> String {
        let parts = [("program", self.programs), ("task's name", self.tasks)].into_iter();
        let parts = parts.filter(|(_, count)| *count != 0).map(|(what, count)| {
            let share = percent(count, self.samples);
            format!("the {what} of {} ({share:.1}%)", counted(count, "sample"))
        });
        format!("The trace cannot tell {}.", parts.collect::<Vec<_>>().join(", nor "))
    }

    fn cure(&self) -> String {
        let cure = if self.uses_epochs {
            "Name every task and declare every program before it runs, call `exit` for each that \
             ends so that its room is freed, and take a shorter trace or stream it"
        } else {
            "Its names go by a clock that did not move between them, or some were lost. Build the \
             kernel with today's perfmon-core, whose names need no clock"
        };
        format!("{cure} (docs/processes.md).")
    }

    fn brief(&self) -> String {
        let share = percent(self.tasks.max(self.programs), self.samples);
        format!("{share:.1}% of samples have an unknown task or program")
    }
}
