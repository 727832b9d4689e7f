//! The catalog of names, as processes come and go. The command's tests do the same at length.

use perfmon_core::record::{Data, Record};
use perfmon_core::{BufferMode, Context, Flags, Format};

use crate::{Profiler, config, decode, profiler, rounds};

/// Each sample's PC, with the name of its task and its program in its epoch.
fn named_samples(profiler: &Profiler) -> Vec<(u64, [Option<String>; 2])> {
    let (mut stream, mut names, mut samples) = (Vec::new(), Vec::new(), Vec::new());
    profiler.write_trace(Format::Binary, |packet| stream.extend(packet));
    decode(&stream, |Record { data, .. }| match data {
        Data::TaskName(it) => {
            names.push((0, it.task, it.first_epoch, it.last_epoch, it.name.to_vec()))
        }
        Data::Image(it) => {
            names.push((1, it.space.unwrap(), it.first_epoch, it.last_epoch, it.name.to_vec()));
        }
        Data::Sample(it) => samples.push((it.pc.unwrap(), [it.task.unwrap(), it.space], it.epoch)),
        _ => {}
    });
    let name = |kind: usize, keys: [u64; 2], epoch| {
        let mut found = names.iter().filter(|(its_kind, key, first, last, _)| {
            (*its_kind, *key) == (kind, keys[kind]) && (*first..=*last).contains(&Some(epoch))
        });
        let name = &found.next()?.4;
        assert!(found.all(|other| other.4 == *name));
        String::from_utf8(name.clone()).ok()
    };
    samples
        .into_iter()
        .map(|(pc, keys, epoch)| (pc, [0, 1].map(|kind| name(kind, keys, epoch))))
        .collect()
}

fn sample(profiler: &Profiler, cpu: usize, task: u64, pc: u64) {
    profiler.switch_task(cpu, task);
    profiler.tick(cpu, Context::new(pc).user(true).space(task << 12));
}

#[test]
fn each_sample_has_its_own_names_however_many_processes_came_before_and_after() {
    for mode in [BufferMode::Linear, BufferMode::Flight] {
        let profiler = profiler!();
        let run = |programs: std::ops::Range<u64>| {
            for program in programs {
                profiler.fork(0, 1, 2, Some([1 << 12, 2 << 12])).unwrap();
                sample(profiler, 1, 2, 0);
                profiler.exec(1, 2, 2 << 12, &format!("/bin/{program}"), 0..9, &[7; 20]).unwrap();
                sample(profiler, 1, 2, program);
                profiler.switch_task(1, 1);
                profiler.exit(1, Some(2), Some(2 << 12));
            }
        };
        profiler.exec(0, 1, 1 << 12, "/bin/0", 0..9, &[]).unwrap();
        run(1..rounds(2000, 2));
        profiler.create(2, &config(mode, Flags::PC)).unwrap();
        profiler.start(1).unwrap();
        run(1..rounds(2000, 3));
        profiler.stop(1);
        profiler.exit(0, Some(1), Some(1 << 12));

        let samples = named_samples(profiler);
        assert!(samples.len() as u64 >= rounds(20, 4), "{samples:?}");
        for (program, names) in samples {
            assert_eq!(names, [program.to_string(), format!("/bin/{program}")].map(Some));
        }
    }
}

#[test]
fn a_late_name_reaches_back_only_as_far_as_its_task_was_no_other() {
    let profiler = profiler!();
    profiler.create(1, &config(BufferMode::Linear, Flags::PC)).unwrap();
    profiler.start(0).unwrap();
    sample(profiler, 0, 1, 10);
    profiler.exit(0, Some(1), None);
    sample(profiler, 0, 1, 11);
    profiler.name_task(0, 1, "late").unwrap();
    profiler.name_task(0, 1, "renamed").unwrap();
    sample(profiler, 0, 1, 12);
    let names = named_samples(profiler).into_iter().map(|(_, [task, _])| task.unwrap_or_default());
    assert_eq!(names.collect::<Vec<_>>(), ["", "late", "renamed"]);
}

#[test]
fn a_rename_splits_the_counts_of_the_running_task() {
    let profiler = profiler!();
    profiler.create(1, &config(BufferMode::Linear, Flags::PC)).unwrap();
    profiler.name_task(0, 8, "other").unwrap();
    profiler.switch_task(0, 7);
    profiler.start(0).unwrap();
    // A first name ends none, so it splits nothing.
    profiler.tick(0, Context::new(0));
    for (name, ticks) in [("sh", 2), ("cc", 1)] {
        profiler.name_task(0, 7, name).unwrap();
        (0..ticks).for_each(|_| _ = profiler.tick(0, Context::new(0)));
    }
    profiler.stop(0);
    let trace = profiler.trace();
    let counts = trace.reader().flatten().filter_map(|record| match record.data {
        Data::TaskCount(count) => Some((count.epoch, count.count)),
        _ => None,
    });
    assert_eq!(counts.collect::<Vec<_>>(), [(0, 3), (1, 1)]);
}

#[test]
fn the_catalog_is_read_while_another_cpu_fills_and_compacts_it() {
    let profiler = profiler!();
    profiler.name_task(0, 0, "0").unwrap();
    let churn = std::thread::spawn(|| {
        for task in 1..rounds(20_000, 5) {
            let _ = profiler.name_task(1, task, &task.to_string());
            profiler.exit(1, Some(task), None);
        }
    });
    while !churn.is_finished() {
        for record in profiler.trace().reader() {
            let Data::TaskName(named) = record.unwrap().data else { panic!("{record:?}") };
            assert_eq!(named.name, named.task.to_string().as_bytes());
        }
    }
    churn.join().unwrap();
}
