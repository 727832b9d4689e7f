//! The text of Fuchsia's `cpuperf_print`.

use std::io::Write;

use anyhow::Result;
use perfmon_core::EventId;
use perfmon_core::buffer::RawRecord;
use perfmon_core::record::{Data, Record};

use super::cpuperf::Converted;
use crate::formats::fuchsia::session::{Session, Stored};
use crate::input::Trace;
use crate::trace::{Damage, Pass};

/// Prints `trace` as it is stored if it is Fuchsia's, and else as it would be exported.
pub fn print(trace: &mut Trace, out: &mut dyn Write) -> Result<Option<Damage>> {
    if let Some(session) = trace.source::<Session>() {
        return print_buffers(&session.buffers, out);
    }
    let description = trace.description()?;
    let is_wait = |record: &Record<'_>| matches!(record.data, Data::Sample(it) if it.event == EventId::OFF_CPU);
    let (converted, damage) = Converted::new(&description, |sink| {
        trace.read(Pass::Data, &mut |record| if is_wait(record) { Ok(()) } else { sink(record) })
    })?;
    print_buffers(&converted.buffers, out)?;
    Ok(damage)
}

fn print_buffers(buffers: &[Stored], out: &mut dyn Write) -> Result<Option<Damage>> {
    let mut damage = Damage::default();
    for iteration in buffers.chunk_by(|one, other| one.iteration == other.iteration) {
        writeln!(out, "\nIteration {}\n==============", iteration[0].iteration)?;
        for stored in iteration {
            stored.with_buffer(&mut damage, |buffer, damage| {
                for (index, record) in buffer.raw_records().enumerate() {
                    let Ok((offset, record)) =
                        record.inspect_err(|error| stored.note(damage, error))
                    else {
                        continue;
                    };
                    if index == 0 {
                        writeln!(out, "\nTrace {}\n--------", stored.cpu)?;
                    }
                    print_record(offset, &record, out)?;
                }
                Ok(())
            })?;
        }
    }
    writeln!(out)?;
    Ok(damage.if_any())
}

fn print_record(offset: usize, record: &RawRecord<'_>, out: &mut dyn Write) -> std::io::Result<()> {
    let line = match *record {
        RawRecord::Time { ticks, .. } => format!("Time: {ticks}"),
        RawRecord::Tick { event } => format!("Tick: Event {:#x}", event.0),
        RawRecord::Count { event, count } => format!("Count: Event {:#x}, {count}", event.0),
        RawRecord::Value { event, value } => format!("Value: Event {:#x}, {value}", event.0),
        RawRecord::Pc { event, space, pc } => {
            format!("PC: Event {:#x}, aspace {space:#x}, pc {pc:#x}", event.0)
        }
        RawRecord::LastBranch { event, space, branches } => {
            format!(
                "LastBranch: Event {:#x}, aspace {space:#x}, {} branches",
                event.0,
                branches.len()
            )
        }
        _ => return Ok(()),
    };
    writeln!(out, "{offset:04x}: {line}")
}
