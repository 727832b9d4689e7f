//! Any input may be a pipe, and `-o -` is standard output or is refused.

use crate::support::Inputs;

#[test]
fn every_input_reads_from_a_pipe_as_from_its_file() {
    let folder = Inputs::new();
    for (command, file, expected) in [
        ("export {} --to folded -o -", "trace", " 30\n"),
        ("export trace --elf {} --to folded -o -", "kernel.elf", ";f2 30\n"),
        ("export trace --kallsyms {} --to folded -o -", "kallsyms", ";two 30\n"),
        ("dump run.0.0.cpuperf --spec {}", "run.cpspec", "100"),
        // Both traces need what the pipe gives once.
        ("diff trace trace --format json --elf {}", "kernel.elf", "f2"),
        ("diff trace trace --format json --kallsyms {}", "kallsyms", "two"),
    ] {
        let with = |path: &str| format!("perfmon {}", command.replace("{}", path));
        for script in [
            with(file),
            format!("cat {file} | {}", with("-")),
            format!("cat {file} | {}", with("/dev/stdin")),
            format!("rm -f fifo; mkfifo fifo; cat {file} > fifo & {}", with("fifo")),
        ] {
            let (piped, plain) = (folder.run(&script).ok().out, folder.run(&with(file)).out);
            assert!(piped.contains(expected), "{script}: {piped}");
            // A diff names the file that a function is in.
            assert!(piped == plain || command.starts_with("diff"), "{script}: {piped}");
        }
    }
}

#[test]
fn a_dash_is_standard_output_or_is_refused() {
    let folder = Inputs::new();
    let before = folder.contents();
    for output in ["-", "/dev/stdout"] {
        let piped = |command: &str, reader: &str| {
            folder.run(&format!("perfmon {} | {reader}", command.replace("{}", output))).ok()
        };
        for format in ["svg", "folded", "pprof", "perf", "perfetto"] {
            let export = format!("export trace --to {format} -o");
            let script = format!("perfmon {export} out; cksum < out; rm out");
            assert_eq!(piped(&format!("{export} {{}}"), "cksum").out, folder.run(&script).out);
        }
        let ran = piped("capture -o {} -- sh -c 'echo hello; cat trace trace'", "cksum");
        assert_eq!(ran.out, folder.run("cat trace trace | cksum").out);
        assert!(ran.err.starts_with("hello\n"), "{ran:?}");
        if cfg!(target_os = "linux") {
            let ran = piped("record -e cpu-clock:u -o {} -- echo hello", "perfmon dump -");
            assert!(ran.out.contains("echo hello") && ran.err.contains("hello\n"), "{ran:?}");
            piped("stat -e page-faults:u -o {} -- true", "grep page-faults");
        }
    }
    for format in ["cpuperf", "apc"] {
        folder.run(&format!("perfmon export trace --to {format} -o -")).ends(1, "needs a path");
    }
    assert_eq!(folder.contents(), before);
}

#[test]
fn a_named_pipe_takes_every_run_and_a_descriptor_is_written_as_it_is() {
    let folder = Inputs::new();
    let capture = "perfmon capture -o fifo -- cat trace trace";
    let script = format!("mkfifo fifo; cat fifo > got & {capture}; wait");
    folder.run(&format!("{script}; cat trace trace | cmp - got")).ok();
    folder.run("echo mine > log; perfmon export trace --to folded -o /dev/fd/3 3>> log").ok();
    folder.run("grep -x mine log && grep ' 30$' log && test ! -e log.old").ok();
}
