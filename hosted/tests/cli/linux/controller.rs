use std::io::{BufRead, BufReader};
use std::process::Stdio;

use perfmon_core::buffer::{Cursor, Reader};
use perfmon_core::record::{Data, Privilege};
use perfmon_core::{Config, Event, Flags};
use perfmon_hosted::linux::Controller;

use super::{Bench, User};

/// What a kernel would write: the samples, the counts and the totals of the second event.
fn summary<'a>(
    reader: Reader<'a, impl AsRef<[Cursor<'a>]> + AsMut<[Cursor<'a>]>>,
) -> (u64, u64, u64) {
    let follower = reader.config(reader.cpus().next().unwrap()).nth(1).unwrap().id;
    let (mut samples, mut counted, mut total, mut time) = (0, 0, 0, 0);
    for record in reader.by_time().map(Result::unwrap) {
        match record.data {
            Data::Sample(sample) => {
                assert!(
                    sample.privilege == Privilege::User
                        && sample.weight == 1_000_000
                        && record.time >= time
                );
                (samples, time) = (samples + 1, record.time);
            }
            Data::Count(count) if count.event == follower => counted += count.count,
            Data::Total(last) if last.event == follower => total += last.count,
            _ => {}
        }
    }
    (samples, counted, total)
}

#[test]
fn a_timebase_samples_its_followers_into_the_cores_reader() {
    let bench = Bench::new();
    let mut process = bench
        .shell(User::Current, "exec split threads 2 100")
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

    let mut config =
        Config::with_event(Event::Timer, 1, Flags::USER | Flags::STACK | Flags::TIMEBASE).unwrap();
    config.add_event(Event::Named("task-clock"), 0, Flags::USER).unwrap();
    let mut controller = Controller::create_for_process(process.id(), 64, &config).unwrap();
    controller.stop().unwrap();
    controller.start().unwrap();
    assert!(Controller::is_supported() && controller.is_started() && controller.start().is_err());
    drop(process.stdin.take());
    process.wait().unwrap();
    controller.stop().unwrap();

    let (samples, counted, total) = summary(controller.reader());
    assert!((170..=260).contains(&samples), "{samples}");
    assert!(counted <= total && counted > total / 10 * 9, "{counted} of {total}");
    assert_eq!(
        (controller.reader().ticks_per_second(), controller.config()),
        (1_000_000_000, &config)
    );
}

#[test]
fn an_unknown_event_is_refused_at_create() {
    let config = Config::with_event(Event::Named("page-fualts"), 0, Flags::USER).unwrap();
    let error = Controller::create_for_process(std::process::id(), 1, &config).unwrap_err();
    assert!(error.to_string().contains("did you mean `page-faults`"), "{error}");
}

#[test]
fn a_controller_that_one_thread_starts_can_be_stopped_by_another() {
    let config = Config::with_event(Event::Named("page-faults"), 1, Flags::USER).unwrap();
    let mut controller = Controller::create_for_process(std::process::id(), 64, &config).unwrap();
    controller.start().unwrap();
    let stop = move || controller.stop().map(|()| controller.is_started());
    assert!(!std::thread::spawn(stop).join().unwrap().unwrap());
}
