//! Whatever ends a capture, its command's processes and the terminal are left clean.
//!
//! Each test waits for something that the command says or does, and never for a time.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{tcgetattr, tcgetpgrp};
use tempfile::TempDir;

use crate::made_up::compiler;
use crate::support::{Ran, shell};

/// Only so that a failure ends.
const DEADLINE: Duration = Duration::from_secs(120);

/// A wrapper around processes that are each hard to end in their own way. Once they all run, it
/// makes the file `ready` and goes on with its arguments.
const WRAPPER: &str = r#"
start() { name=$1; shift; "$@" sh -c "echo \$\$ > $name.new; mv $name.new $name.pid; exec sleep 600" & }
start plain env
start session setsid
(start orphan setsid)
(trap '' TERM INT HUP; start deaf env)
start stopped env
for name in plain session orphan deaf stopped; do until [ -e $name.pid ]; do sleep 0.02; done; done
kill -STOP $(cat stopped.pid)
stty raw -echo 2> /dev/null
touch ready
"$@"
wait
"#;

#[track_caller]
fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A folder with the wrapper `run.sh` and the trace `boot`.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        fs::write(this.path("run.sh"), WRAPPER).unwrap();
        fs::rename(compiler(this.0.path(), 1), this.path("boot")).unwrap();
        this
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        shell(self.0.path(), script)
    }

    fn run(&self, script: &str) -> Ran {
        Ran::of(&mut self.shell(script))
    }

    /// Starts `script` as a job of its own, and waits for the file `ready`.
    fn start(&self, script: &str) -> Child {
        let mut job = self.shell(script);
        let job = job.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        until(|| self.path("ready").exists());
        job
    }

    /// The names of the files `NAME.pid` whose processes still run, with those processes.
    fn running(&self) -> Vec<(String, Pid)> {
        let files = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let running = |file: std::ffi::OsString| {
            let name = file.to_str()?.strip_suffix(".pid")?.to_string();
            let process =
                fs::read_to_string(self.0.path().join(&file)).ok()?.trim().parse().ok()?;
            // This fails for a zombie, and differs if the number has been reused.
            let folder = Path::new(&format!("/proc/{process}/cwd")).read_link().ok()?;
            (folder == self.0.path().canonicalize().ok()?)
                .then_some((name, Pid::from_raw(process)?))
        };
        files.filter_map(running).collect()
    }

    #[track_caller]
    fn assert_clean(&self) {
        assert!(self.path("ready").exists());
        assert_eq!(self.running(), []);
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.running().iter().for_each(|(_, process)| _ = kill_process(*process, Signal::KILL));
    }
}

fn status_of(mut job: Child) -> Option<i32> {
    until(|| job.try_wait().unwrap().is_some());
    job.wait().unwrap().code()
}

/// A shell on a terminal of its own, which outlives its script as a user's shell does.
struct Session {
    keyboard: File,
    terminal: File,
    shell: Child,
    screen: Vec<u8>,
    at_start: String,
}

impl Session {
    fn start(scene: &Scene, script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).and_then(|()| fcntl_setfl(&keyboard, OFlags::NONBLOCK)).unwrap();
        let terminal = File::from(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let at_start = Self::state(&terminal);
        let end = || terminal.try_clone().unwrap();
        let shell = (scene.shell(r#"exec setsid --ctty sh -c "$SCRIPT""#))
            .env(
                "SCRIPT",
                format!("trap : INT; {script}; echo \"[$?] is the status\"; exec sleep 600"),
            )
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        Self { keyboard, terminal, shell, screen: Vec::new(), at_start }
    }

    fn state(terminal: &File) -> String {
        format!("{:?} {:?}", tcgetattr(terminal).unwrap(), fcntl_getfl(terminal).unwrap())
    }

    fn wait_for(&mut self, text: &str) -> String {
        until(|| {
            let _ = self.keyboard.read_to_end(&mut self.screen);
            String::from_utf8_lossy(&self.screen).contains(text)
        });
        String::from_utf8_lossy(&self.screen).into()
    }

    #[track_caller]
    fn assert_ends_as_it_began(&mut self, status: i32) {
        let screen = self.wait_for(" is the status");
        assert!(screen.contains(&format!("[{status}] is the status")), "{screen}");
        assert_eq!(Self::state(&self.terminal), self.at_start);
        assert_eq!(tcgetpgrp(&self.keyboard), Ok(Pid::from_child(&self.shell)));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.shell), Signal::KILL);
        let _ = self.shell.wait();
    }
}

#[test]
fn at_a_terminal_every_ending_leaves_no_process_and_the_modes_as_they_were() {
    let cases = [
        ("--runs 1 -- sh run.sh cat boot", 0),
        ("-o /dev/full -- sh run.sh cat boot", 1),
        ("-- sh run.sh exit 7", 7),
        ("-- sh run.sh eval 'kill -KILL $$'", 137),
        ("-- sh run.sh eval 'kill -TERM $PPID'", 1),
        // With job control, the shell gives the terminal to another group.
        ("--runs 1 -- sh -mc 'sh run.sh cat boot; :'", 0),
    ];
    std::thread::scope(|threads| {
        for (arguments, status) in cases {
            threads.spawn(move || {
                let scene = Scene::new();
                let mut session = Session::start(&scene, &format!("perfmon capture {arguments}"));
                session.assert_ends_as_it_began(status);
                scene.assert_clean();
            });
        }
    });
}

#[test]
fn the_console_is_interactive_and_ctrl_c_keeps_the_trace() {
    let scene = Scene::new();
    let mut session = Session::start(
        &scene,
        "perfmon capture -- sh -c 'stty -icanon -echo; printf login:; head -c 2 | tr a-z A-Z; \
         cat boot; echo $$ > guest.pid; touch ready; echo booted; exec sleep 600'",
    );
    session.wait_for("login:");
    // Unbuffered, as a shell's prompt or QEMU's console takes its keys.
    session.keyboard.write_all(b"me").unwrap();
    assert!(session.wait_for("booted").contains("login:ME"));
    session.keyboard.write_all(b"\x03").unwrap();
    session.assert_ends_as_it_began(0);
    scene.assert_clean();
    scene.run("cmp boot trace.perfmon").ok();
}

#[test]
fn a_terminal_that_the_command_makes_non_blocking_loses_nothing_and_is_put_back() {
    let scene = Scene::new();
    let mut session = Session::start(
        &scene,
        "perfmon capture -- sh -c 'dd iflag=nonblock count=0 2> /dev/null; seq 99999; cat boot'",
    );
    session.assert_ends_as_it_began(0);
    let lines: String = (1..=99999).map(|number| format!("{number}\r\n")).collect();
    assert!(session.screen.starts_with(lines.as_bytes()));
}

#[test]
fn a_signal_ends_the_whole_tree() {
    std::thread::scope(|threads| {
        for signal in [Signal::INT, Signal::TERM, Signal::QUIT] {
            threads.spawn(move || {
                let scene = Scene::new();
                let job = scene.start("exec perfmon capture -- sh -c 'cat boot; sh run.sh'");
                kill_process(Pid::from_child(&job), signal).unwrap();
                assert_eq!(status_of(job), Some(0));
                scene.assert_clean();
            });
        }
    });
}

#[test]
fn a_timeout_ends_a_wrapped_command_even_while_nobody_reads_the_console() {
    let scene = Scene::new();
    let mut job =
        scene.shell("exec perfmon capture --timeout 0.2 -- sh -c 'yes & exec sleep 600 >&3' 3>&1");
    let mut job = job.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut console = job.stdout.take().unwrap();
    assert_eq!(status_of(job), Some(1));
    // This ends only when no process holds the pipe.
    console.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_closed_console_costs_nothing_and_a_closed_trace_ends_the_command() {
    for (flags, saves) in [("--runs 1", true), ("-o -", false)] {
        let scene = Scene::new();
        let mut job = scene.start(&format!(
            "exec perfmon capture {flags} -- sh run.sh eval \
             'until [ -e closed ]; do sleep 0.02; done; echo hello; while cat boot; do :; done'"
        ));
        drop(job.stdout.take());
        fs::write(scene.path("closed"), "").unwrap();
        assert_eq!(status_of(job), Some(0));
        scene.assert_clean();
        assert_eq!(scene.run("cmp boot trace.perfmon").status == 0, saves);
    }
}

#[test]
fn a_file_size_limit_is_an_error_and_not_a_crash() {
    let scene = Scene::new();
    scene
        .run("prlimit --fsize=100 perfmon capture -- sh run.sh cat boot")
        .ends(1, "cannot write trace.perfmon: File too large");
    scene.assert_clean();
}

#[test]
fn a_killed_capture_takes_its_command_with_it() {
    let scene = Scene::new();
    let mut job = scene
        .start("exec perfmon capture -- sh -c 'echo $$ > guest.pid; touch ready; exec sleep 600'");
    job.kill().and_then(|()| job.wait()).unwrap();
    until(|| scene.running().is_empty());
}

#[test]
fn under_nohup_a_hangup_ends_nothing() {
    for (command, guest) in [
        // As QEMU does, this guest heeds a hangup whatever it inherits.
        ("capture", "env --default-signal=HUP"),
        ("record -e cpu-clock:u", ""),
        ("stat -e page-faults:u", ""),
    ] {
        let scene = Scene::new();
        let job = scene.start(&format!(
            "exec nohup perfmon {command} -- {guest} sh -c \
             'touch ready; until [ -e hung-up ]; do sleep 0.02; done; exit 7'"
        ));
        kill_process_group(Pid::from_child(&job), Signal::HUP).unwrap();
        fs::write(scene.path("hung-up"), "").unwrap();
        assert_eq!(status_of(job), Some(7), "{command}");
    }
}

#[test]
fn exactly_the_runs_that_were_asked_for_are_saved() {
    let scene = Scene::new();
    scene.run("cat boot boot boot > log; head -c 200 boot >> log").ok();
    scene.run("perfmon capture --runs 2 -o t -- sh -c 'cat log; exec sleep 600' > console").ok();
    assert_eq!(scene.run("cmp boot t && cmp boot t.2 && echo t*").ok().out, "t t.2\n");
}

#[test]
fn a_child_from_before_the_command_is_left_alone() {
    let scene = Scene::new();
    let script = "sleep 600 > /dev/null 2>&1 & echo $! > tee.pid; exec perfmon capture -- cat boot";
    scene.run(script).ok();
    assert_eq!(scene.running().len(), 1);
}

#[test]
fn an_interrupted_workload_may_take_its_time_until_a_second_request() {
    for command in ["record -e cpu-clock:u", "stat -e page-faults:u"] {
        let scene = Scene::new();
        let job = scene.start(&format!("exec perfmon {command} -- sh run.sh 2> notices"));
        kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
        until(|| fs::read_to_string(scene.path("notices")).unwrap().contains("Ctrl-C kills it"));
        until(|| matches!(&scene.running()[..], [(name, _)] if name == "deaf"));
        kill_process(Pid::from_child(&job), Signal::INT).unwrap();
        assert_eq!(status_of(job), Some(0));
        scene.assert_clean();
    }
}

#[test]
fn a_workload_that_ends_by_itself_may_leave_a_server_running() {
    let scene = Scene::new();
    let server = "sleep 600 > /dev/null 2>&1 & echo $! > server.pid";
    scene.run(&format!("perfmon stat -e page-faults:u -- sh -c '{server}'")).ok();
    assert_eq!(scene.running().len(), 1);
}
