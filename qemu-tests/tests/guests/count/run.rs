//! One counted run, and what `perfmon` says of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use perfmon_qemu_tests::command::{DEADLINE, ending, output_within, text};
use perfmon_qemu_tests::counted::{Guest, Truth};
use perfmon_qemu_tests::qmp;
use perfmon_qemu_tests::report::{Report, perfmon};
use tempfile::TempDir;

pub struct Run {
    folder: TempDir,
    pub console: String,
}

impl Run {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: tempfile::tempdir()?, console: String::new() })
    }

    /// Counts `guest`, with `flags` for `sample`.
    pub fn of(guest: &Guest, flags: &str) -> Result<(Self, Truth)> {
        let mut run = Self::new()?;
        run.count(flags, &guest.build(&run.kernel())?).with_context(|| format!("{guest:?}"))?;
        let truth = Truth::of(guest, &run.console)?;
        Ok((run, truth))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A place for a kernel.
    pub fn kernel(&self) -> PathBuf {
        self.folder().join("kernel.elf")
    }

    pub fn perfmon(&self, arguments: &str) -> Result<Command> {
        let mut perfmon = perfmon()?;
        perfmon.current_dir(self.folder()).args(arguments.split_whitespace());
        Ok(perfmon)
    }

    pub fn sample(&self, flags: &str, qemu: &Command) -> Result<Command> {
        let mut sample = self.perfmon(&format!("sample {flags} --"))?;
        sample.envs(qemu.get_envs().filter_map(|(name, value)| Some((name, value?))));
        sample.arg(qemu.get_program()).args(qemu.get_args());
        Ok(sample)
    }

    pub fn count(&mut self, flags: &str, qemu: &Command) -> Result<()> {
        self.ended(&output_within(&mut self.sample(flags, qemu)?, DEADLINE)?)
    }

    /// The same, and returns the instructions of this very run as QEMU itself has counted them.
    pub fn count_beside_icount(&mut self, qemu: &Command) -> Result<u64> {
        let (instructions, output) = qmp::icount(&mut self.sample("", qemu)?)?;
        self.ended(&output).map(|()| instructions)
    }

    pub fn ended(&mut self, output: &Output) -> Result<()> {
        ensure!(output.status.success(), "{}: {}", output.status, ending(&output.stderr));
        self.console = String::from_utf8_lossy(&output.stdout).into();
        Ok(())
    }

    /// The report, which has to be exact.
    pub fn report(&self, flags: &str) -> Result<Report> {
        let report = text(&mut self.perfmon(&format!("report --format json {flags}"))?)?;
        let report = Report::parse(&report)?;
        ensure!(report.0["exact"] == true, "the run was not counted");
        Ok(report)
    }

    /// The instructions of each stack.
    pub fn stacks(&self) -> Result<BTreeMap<String, u64>> {
        let folded = text(&mut self.perfmon("export --to folded -o -")?)?;
        let line = |line: &str| {
            let (stack, count) = line.rsplit_once(' ').context("a line ends in a count")?;
            Ok((stack.into(), count.parse()?))
        };
        folded.lines().map(line).collect()
    }
}

/// The `column` of `function`, which is 0 if the report lacks that function.
pub fn figure(report: &Report, function: &str, column: &str) -> u64 {
    report.find("functions", function).map_or(0, |row| row.number(column))
}
