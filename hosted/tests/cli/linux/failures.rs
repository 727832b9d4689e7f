use rustix::io::Errno;

use super::{Bench, User};

#[test]
fn a_recording_that_cannot_start_says_why_in_one_line_and_keeps_the_last_trace() {
    let bench = Bench::new();
    std::fs::write(bench.path("trace.perfmon"), "the last trace").unwrap();
    let paranoid: i32 =
        bench.run("cat /proc/sys/kernel/perf_event_paranoid").out.trim().parse().unwrap();
    let mut cases = vec![
        ("-e page-fualts true", "unknown event `page-fualts`; did you mean `page-faults`?"),
        ("-e cpu-clock:u no-such-program", "cannot run no-such-program: command not found"),
        ("-e cpu-clock:u -b true", "-b needs a hardware event and last-branch records"),
        ("-e cpu-clock -p 4194304", "there is no process 4194304"),
        ("-e cpu-clock -C 60000 true", "there is no CPU 60000"),
        ("-e cpu-clock -o /no/such/folder true", "cannot write /no/such/folder"),
    ];
    cases.extend(
        (paranoid > 0)
            .then_some(("-e cpu-clock -a true", "`sudo sysctl kernel.perf_event_paranoid=0`")),
    );
    for (flags, message) in cases {
        let failed =
            bench.run_as(User::Ordinary, &format!("perfmon record {flags}")).ends(1, message);
        assert_eq!(failed.err.lines().count(), 1, "{}", failed.err);
        assert_eq!(std::fs::read_to_string(bench.path("trace.perfmon")).unwrap(), "the last trace");
    }
    bench.run("perfmon record").ends(2, "required");
    bench.run("perfmon record -c 1 -F 1 true").ends(2, "cannot be used with");
}

#[test]
fn a_seccomp_filter_is_named_whatever_error_it_gives() {
    let bench = Bench::new();
    bench.compile("-o forbid", "forbid.c");
    for errno in [Errno::PERM, Errno::ACCESS, Errno::NOSYS].map(Errno::raw_os_error) {
        for words in ["stat", "stat -a", "record", "record -e cpu-clock:u"] {
            let line = format!("forbid {errno} perfmon {words} true");
            let failed = bench.run_as(User::Ordinary, &line).ends(1, "a seccomp filter forbids");
            assert!(!failed.err.contains("sysctl"), "{line}: {}", failed.err);
        }
    }
}
