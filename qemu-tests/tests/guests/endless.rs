//! Streaming, the flight recorder, multiplexing and throttling.

use anyhow::Result;
use perfmon_qemu_tests::assert_near;
use perfmon_qemu_tests::qemu::{Arch, Clock, Machine};
use perfmon_qemu_tests::report::records;

use crate::{arm, scenario};

#[test]
#[ignore = "slow"]
fn a_million_samples_stream_from_four_cpus_into_a_sink_that_stalls() -> Result<()> {
    let machine = arm(
        "run=stream mode=stream pages=4 events=sw_incr@1:pc work=increments rounds=250000 throttle=0",
    )?;
    let report = machine.board("gic-version=3").cpus(4).clock(Clock::Parallel).run()?.report(&[])?;
    let (samples, lost) = (report.number("samples"), report.number("lost"));
    println!("{samples} recorded, {lost} lost");
    assert_eq!((samples + lost, report.count("sw_incr")), (1_000_000, 1_000_000));
    assert!(samples > 100 * 512, "the buffers were hardly drained");
    Ok(())
}

#[test]
fn a_flight_recorder_dumped_from_a_panic_holds_the_newest_samples() -> Result<()> {
    for arch in Arch::ALL {
        let boot =
            scenario(arch, "run=panic mode=flight pages=1 work=phases rounds=50000000")?.boot()?;
        assert!(boot.verdict.contains("as planned"), "{}", boot.verdict);
        let report = boot.report(&[])?;
        assert_near!(report.number("samples") + report.number("lost"), 1050, 10);
        assert!(report.number("samples") >= 120);
        // The switch to the first task has been overwritten long since.
        assert_eq!(
            report.item("tasks", "double").number("samples"),
            report.item("functions", "heavy").number("self")
        );
        assert_near!(report.item("tasks", "single").number("samples"), 50, 1);
        assert_eq!(report.0["event"], if arch == Arch::X86_64 { "timer" } else { "cycles" });

        let times: Vec<_> = records(&boot.log, "sample")?
            .iter()
            .map(|sample| sample.number("time") as f64)
            .collect();
        times
            .windows(2)
            .for_each(|pair| assert_near!((pair[1] - pair[0]) / (times[1] - times[0]), 1, 0.02));
    }
    Ok(())
}

#[test]
fn three_events_on_one_counter_are_estimated() -> Result<()> {
    let work = "events=instructions,cpu_cycles,sw_incr work=increments rounds=3000000 ticks=5000";
    let exact = arm(work)?.run()?.report(&[])?;
    let estimated = arm(&format!("{work} multiplex=1 reserve=62"))?.run()?.report(&[])?;
    for event in estimated.list("events") {
        let truth = exact.count(event.name());
        println!("{}: {} for {truth}", event.name(), event.number("count"));
        assert_near!(event.number("count"), truth, truth / 20);
        assert_near!(event.0["running"].as_f64().unwrap(), 0.333, 0.03);
    }
    Ok(())
}

#[test]
fn the_shortest_period_is_throttled_and_the_work_still_ends() -> Result<()> {
    let boot = arm("events=cycles@2:pc")?.run()?;
    let report = boot.report(&[])?;
    assert!(report.number("throttled") > 0 && report.count("cycles") < 21_000_000);
    assert_near!(report.item("functions", "heavy").number("self_weight"), 15e6, 0.5e6);
    let text = perfmon_qemu_tests::command::text(
        perfmon_qemu_tests::report::perfmon()?.arg("report").arg(&boot.log),
    )?;
    assert!(text.contains("sampling was throttled"), "{text}");

    // A tick every 2 µs leaves time to work, and is still too fast to sample each.
    let report = Machine::new(Arch::X86_64, "scenario", "ticks=500000")?.run()?.report(&[])?;
    assert!(report.number("throttled") > 0 && report.number("samples") * 4 < report.count("timer"));
    Ok(())
}

#[test]
fn an_interrupt_at_every_instruction_of_every_call_is_accounted_for() -> Result<()> {
    let boot = Machine::new(Arch::X86_64, "interleave", "")?.run()?;
    for call in ["start", "marker", "switch", "stop", "drain"] {
        println!("{call}: {} steps", boot.figure(call)?);
        assert!(boot.figure(call)? > 50);
    }
    let report = boot.report(&[])?;
    assert_eq!(report.number("samples") + report.number("lost"), boot.figure("drain")?);
    Ok(())
}

#[test]
#[ignore = "slow"]
fn one_page_keeps_the_first_samples_the_last_or_nearly_all() -> Result<()> {
    for arch in Arch::ALL {
        let run = |mode: &str| -> Result<_> {
            let boot = Machine::new(arch, "demo", &format!("pages=1 mode={mode}"))?.run()?;
            let (report, stopped) =
                (boot.report(&[])?, records(&boot.log, "total")?[0].number("time") as f64);
            let began = records(&boot.log, "setup")?[0].number("time") as f64;
            let last = records(&boot.log, "sample")?
                .last()
                .map_or(0.0, |sample| sample.number("time") as f64);
            let (samples, all) =
                (report.number("samples"), report.number("samples") + report.number("lost"));
            println!("{arch:?} {mode}: {samples} of {all}");
            assert!(all >= 1000);
            Ok((samples as f64 / all as f64, (last - began) / (stopped - began)))
        };
        let [linear, flight, stream] = [run("linear")?, run("flight")?, run("stream")?];
        assert!(linear.0 < 0.1 && linear.1 < 0.1, "{linear:?}");
        assert!(flight.0 < 0.1 && flight.1 > 0.99, "{flight:?}");
        assert!(stream.0 >= 0.9, "{stream:?}");
    }
    Ok(())
}
