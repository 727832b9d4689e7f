//! Finds and signals the processes that descend from a command.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use hashbrown::{HashMap, HashSet};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, waitid};

pub struct Tree {
    /// Until it has been waited for. It is a member even if processes cannot be listed.
    pub command: Option<Pid>,
    /// Children from before the command, such as the `tee` of a shell's `> >(tee log)`.
    bystanders: HashSet<Pid>,
    /// As last seen, each with its parent. A parent comes before its children.
    members: Vec<(Pid, Pid)>,
    asked: HashSet<Pid>,
}

impl Tree {
    pub fn of_next_child() -> Self {
        // A process whose parent ends becomes our child, so it stays in sight.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(getpid()));
        let mut tree = Self {
            command: None,
            bystanders: HashSet::new(),
            members: vec![],
            asked: HashSet::new(),
        };
        // Looking at every process takes time, which `stat` would count.
        let any_child = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if waitid(WaitId::All, any_child).is_ok() {
            tree.refresh();
        }
        tree.bystanders = tree.members.drain(..).map(|(process, _)| process).collect();
        tree
    }

    fn refresh(&mut self) {
        let mut children = HashMap::<_, Vec<_>>::new();
        let known: HashSet<_> = self.members.drain(..).map(|(process, _)| process).collect();
        let us = getpid();
        self.members.extend(self.command.map(|command| (command, us)));
        for (process, parent) in processes_and_parents() {
            if self.bystanders.contains(&process) || self.command == Some(process) {
                continue;
            }
            // Where orphans cannot be adopted, one that was seen before is still known.
            if parent == us || parent == Pid::INIT && known.contains(&process) {
                self.members.push((process, parent));
            } else {
                children.entry(parent).or_default().push((process, parent));
            }
        }
        let mut next = 0;
        while let Some(&(process, _)) = self.members.get(next) {
            self.members.extend(children.remove(&process).unwrap_or_default());
            next += 1;
        }
    }

    pub fn is_empty(&mut self) -> bool {
        self.refresh();
        self.members.is_empty()
    }

    pub fn command_lines(&mut self) -> Vec<(Pid, Vec<OsString>)> {
        self.refresh();
        let with_words = |&(process, _): &(Pid, Pid)| {
            let line = std::fs::read(format!("/proc/{}/cmdline", process.as_raw_pid())).ok()?;
            let words = line.strip_suffix(&[0])?.split(|byte| *byte == 0);
            Some((process, words.map(|word| OsStr::from_bytes(word).into()).collect()))
        };
        self.members.iter().filter_map(with_words).collect()
    }

    /// Asks each to end. A script is asked before its command, so that it starts no further one.
    pub fn terminate(&mut self) {
        self.refresh();
        self.ask(|_| true);
    }

    /// Asks those that were started meanwhile and have lost their parent. The others may be the
    /// tidying up of a script that was asked.
    pub fn terminate_orphans(&mut self) {
        self.ask(|parent| parent == getpid());
    }

    fn ask(&mut self, has_parent: impl Fn(Pid) -> bool) {
        for &(process, parent) in &self.members {
            if has_parent(parent) && self.asked.insert(process) {
                // A stopped process acts on nothing until it is continued.
                let _ = kill_process(process, Signal::TERM);
                let _ = kill_process(process, Signal::CONT);
            }
        }
    }

    /// Returns false if all that are left are beyond our rights.
    pub fn kill(&self) -> bool {
        let results = self.members.iter().map(|(process, _)| kill_process(*process, Signal::KILL));
        results.filter(|result| *result != Err(rustix::io::Errno::PERM)).count() != 0
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = self.members.iter().map(|(process, _)| process.as_raw_nonzero().to_string());
        f.write_str(&numbers.collect::<Vec<_>>().join(", "))
    }
}

fn pid(digits: &str) -> Option<Pid> {
    Pid::from_raw(digits.parse().ok()?)
}

#[cfg(target_os = "linux")]
fn processes_and_parents() -> Vec<(Pid, Pid)> {
    let with_parent = |entry: std::fs::DirEntry| {
        let process = pid(entry.file_name().to_str()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The line is `PID (NAME) STATE PARENT ...`, and a name may hold anything.
        let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        Some((process, pid(after_name.split_whitespace().nth(1)?)?))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect()
}

#[cfg(not(target_os = "linux"))]
fn processes_and_parents() -> Vec<(Pid, Pid)> {
    use std::process::{Command, Stdio};
    let mut ps = Command::new("ps");
    let Ok(ps) = ps.args(["-A", "-o", "pid=", "-o", "ppid="]).stdout(Stdio::piped()).spawn() else {
        return Vec::new();
    };
    let itself = Pid::from_child(&ps);
    let table = ps.wait_with_output().map(|output| output.stdout).unwrap_or_default();
    let with_parent = |line: &str| {
        let mut numbers = line.split_whitespace().map(pid);
        Some((numbers.next()??, numbers.next()??)).filter(|(process, _)| *process != itself)
    };
    String::from_utf8_lossy(&table).lines().filter_map(with_parent).collect()
}
