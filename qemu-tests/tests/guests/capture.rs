//! `perfmon capture` on real guests.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Output;

use anyhow::Result;
use perfmon_qemu_tests::command::{DEADLINE, output_within};
use perfmon_qemu_tests::qemu::Machine;
use perfmon_qemu_tests::report::{Report, perfmon};

use crate::arm;

fn capture(machine: &Machine, trace: &Path, flags: &[&str]) -> Result<Output> {
    let (qemu, mut capture) = (machine.command(), perfmon()?);
    capture
        .arg("capture")
        .arg("-o")
        .arg(trace)
        .args(flags)
        .arg("--")
        .arg(qemu.get_program())
        .args(qemu.get_args());
    output_within(&mut capture, DEADLINE)
}

#[test]
fn the_console_passes_through_and_the_trace_is_saved() -> Result<()> {
    for format in ["text", "binary"] {
        let machine = arm(&format!("work=timed format={format}"))?;
        let boot = machine.run()?;
        let trace = boot.folder().join("trace.perfmon");
        let output = capture(&machine, &trace, &[])?;
        assert_eq!(output.status.code(), Some(0));
        let console = format!("nanoseconds={}\nverdict: pass\n", boot.figure("nanoseconds")?);
        assert_eq!(String::from_utf8(output.stdout)?, console);
        assert!(String::from_utf8(output.stderr)?.contains("200 samples, 0 lost"));
        assert_eq!(Report::of(&trace, &machine.kernel, &[])?, boot.report(&[])?);
        assert_eq!(trace.metadata()?.permissions().mode() & 0o777, 0o600);
    }
    Ok(())
}

#[test]
fn each_run_gets_a_file_of_its_own() -> Result<()> {
    let (machine, folder) = (arm("run=twice")?, tempfile::tempdir()?);
    assert!(capture(&machine, &folder.path().join("trace.perfmon"), &[])?.status.success());
    for name in ["trace.perfmon", "trace.2.perfmon"] {
        assert_eq!(
            Report::of(&folder.path().join(name), &machine.kernel, &[])?.number("samples"),
            200
        );
    }
    Ok(())
}

#[test]
fn a_guest_that_hangs_or_fails_leaves_the_last_trace_alone() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trace = folder.path().join("trace.perfmon");
    std::fs::write(&trace, "the last trace")?;
    for (options, flags) in [("run=hang", &["--timeout", "1"][..]), ("events=cache-misses", &[])] {
        let output = capture(&arm(options)?, &trace, flags)?;
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8(output.stderr)?.contains("no trace arrived"));
        assert_eq!(std::fs::read_to_string(&trace)?, "the last trace");
    }
    Ok(())
}
