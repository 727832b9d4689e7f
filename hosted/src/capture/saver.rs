//! Saves each run's packets to a file of its own, and keeps count.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{HumanBytes, ProgressBar};
use perfmon_core::DecodeErrorKind;
use perfmon_core::record::Data;
use perfmon_core::stream::{Decoder, Packet};

use crate::formats::stream::runs::{Place, Runs};
use crate::os::output::create_trace;
use crate::os::process::Status;
use crate::text::{counted, grouped, tell};
use crate::trace::Damage;

struct Run {
    path: PathBuf,
    file: File,
    samples: u64,
    lost: u64,
    bytes: u64,
}

impl Run {
    fn summary(&self) -> String {
        format!(
            "{}, {} lost, {}",
            counted(self.samples, "sample"),
            grouped(self.lost),
            HumanBytes(self.bytes)
        )
    }
}

pub struct Saver<'a> {
    output: &'a Path,
    runs: Runs,
    decoder: Box<Decoder>,
    open: Option<Run>,
    complete: u32,
    damaged: bool,
    bad: Option<DecodeErrorKind>,
    progress: Option<ProgressBar>,
    /// Progress would wipe out a prompt.
    console_mid_line: bool,
}

impl<'a> Saver<'a> {
    pub fn new(output: &'a Path) -> Self {
        let (runs, decoder) = Default::default();
        Self {
            output,
            runs,
            decoder,
            open: None,
            complete: 0,
            damaged: false,
            bad: None,
            progress: None,
            console_mid_line: false,
        }
    }

    pub fn complete_runs(&self) -> u32 {
        self.complete
    }

    pub fn count_bad(&mut self, kind: DecodeErrorKind) {
        if !matches!(self.bad, Some(DecodeErrorKind::NewerVersion(_))) {
            self.bad = Some(kind);
        }
    }

    pub fn console_wrote(&mut self, bytes: &[u8]) {
        self.hide_progress();
        self.console_mid_line =
            bytes.last().map_or(self.console_mid_line, |last| !b"\r\n".contains(last));
    }

    pub fn hide_progress(&mut self) {
        self.progress.take().iter().for_each(ProgressBar::finish_and_clear);
    }

    /// `trace.perfmon`, then `trace.2.perfmon`.
    fn path_of_next_run(&self) -> PathBuf {
        match (self.runs.count + 1, self.output.extension()) {
            (1, _) => self.output.into(),
            _ if !self.output.is_file() => self.output.into(),
            (run, Some(extension)) => {
                self.output.with_extension(run.to_string()).with_added_extension(extension)
            }
            (run, None) => self.output.with_extension(run.to_string()),
        }
    }

    pub fn save(&mut self, packet: &Packet<'_>) -> Result<()> {
        if self.runs.place(packet) == Place::FirstOfRun {
            self.close();
            let path = self.path_of_next_run();
            self.open =
                Some(Run { file: create_trace(&path)?, path, samples: 0, lost: 0, bytes: 0 });
        }
        let (Place::FirstOfRun | Place::Next, Some(run)) =
            (self.runs.advance(packet), &mut self.open)
        else {
            return Ok(());
        };
        run.file
            .write_all(packet.bytes())
            .with_context(|| format!("cannot write {}", run.path.display()))?;
        run.bytes += packet.bytes().len() as u64;
        let Ok(decoded) = self.decoder.decode(packet, |record| {
            match record.data {
                Data::Sample(_) => {
                    run.samples += 1;
                    self.runs.count_sample();
                }
                Data::Loss(loss) => run.lost = run.lost.saturating_add(loss.samples),
                _ => {}
            }
            Ok::<(), std::convert::Infallible>(())
        });
        self.damaged |= decoded.is_err();
        if self.runs.has_ended() {
            self.complete += 1;
            self.close();
        } else if !self.console_mid_line {
            self.progress.get_or_insert_with(ProgressBar::new_spinner).set_message(run.summary());
        }
        Ok(())
    }

    fn close(&mut self) {
        self.hide_progress();
        let Some(run) = self.open.take() else { return };
        tell(format_args!("saved {}: {}", run.path.display(), run.summary()));
        let mut damage = Damage::default();
        self.runs.add_damage(&mut damage);
        if let Some(damage) = damage.if_any() {
            tell(format_args!("damaged: {damage}"));
            self.damaged = true;
        }
    }

    /// How the traces came out, if there was one.
    pub fn finish(mut self) -> Result<Option<Status>> {
        self.close();
        match (self.runs.count, self.bad) {
            (0, Some(DecodeErrorKind::NewerVersion(version))) => {
                bail!(
                    "the kernel sends format version {version}, which is newer than this perfmon \
                     reads"
                )
            }
            (0, Some(_)) => {
                tell("packets arrived, and none was whole; check the baud rate and flow control")
            }
            _ => {}
        }
        Ok((self.runs.count != 0).then_some(if self.damaged {
            Status::Damaged
        } else {
            Status::Done
        }))
    }
}
