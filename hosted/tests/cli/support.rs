use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().expect("the program is installed");
        let text = |bytes| String::from_utf8(bytes).expect("the output is UTF-8");
        Self {
            status: output.status.code().unwrap_or(-1),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.err);
        self
    }

    /// Asserts the exit status, and that standard error has `message`.
    #[track_caller]
    pub fn ends(self, status: i32, message: &str) -> Self {
        assert!(
            self.status == status && self.err.contains(message),
            "not {status} with `{message}`: {self:?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_perfmon"));
    command.env_remove("COLUMNS");
    command
}

/// A shell that runs `script` in `folder`, with `perfmon` on its path.
pub fn shell(folder: &Path, script: &str) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_perfmon")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env("PATH", path).env_remove("COLUMNS").current_dir(folder);
    shell
}

/// A folder with the traces `trace`, `run.cpsession` and `g.apc`, and the symbols `kernel.elf` and
/// `kallsyms`.
pub struct Inputs(pub tempfile::TempDir);

impl Inputs {
    pub fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        let folder = this.0.path();
        let mut trace = crate::made_up::MadeUp::new(&[]);
        trace.samples(30, 0, 1, 1, &[2, 1]);
        trace.samples(10, 1, 1, 1, &[1]);
        trace.save(folder, "trace");
        crate::made_up_elf::program(folder, perfmon_core::record::Arch::Aarch64, &[&[], &[]]);
        std::fs::write(folder.join("kallsyms"), "100 T one\n200 T two\n300 T end\n").unwrap();
        this.run("perfmon export trace --to cpuperf -o run.cpsession").ok();
        this.run("perfmon export trace --to apc -o g.apc").ok();
        this
    }

    pub fn run(&self, script: &str) -> Ran {
        Ran::of(&mut shell(self.0.path(), script))
    }

    /// Every name in the folder, and every file's checksum.
    pub fn contents(&self) -> String {
        self.run("find . -print -type f -exec cksum {} ';' | sort").ok().out
    }
}

/// Runs `perfmon` with the words of `line`, where each `{}` is the next of `paths`.
pub fn perfmon(line: &str, paths: &[&Path]) -> Ran {
    let mut paths = paths.iter();
    let words = line.split(' ').map(|word| {
        if word == "{}" { paths.next().expect("a path").as_os_str() } else { OsStr::new(word) }
    });
    Ran::of(command().args(words))
}

#[track_caller]
pub fn report(input: &Path) -> Value {
    perfmon("report {} --format json", &[input]).ok().json()
}

pub fn records(input: &Path, kind: &str) -> Vec<Value> {
    let lines = perfmon("dump {} --format jsonl", &[input]).ok().out;
    let all = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|record| record["type"] == kind).collect()
}

/// The item of `list` with this `name`.
#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list:#}"))
}

/// Each item of `list` as its values for `keys`.
pub fn columns(list: &Value, keys: &[&str]) -> Value {
    let row = |item: &Value| keys.iter().map(|key| item[key].clone()).collect::<Value>();
    list.as_array().unwrap().iter().map(row).collect()
}

pub fn corpus(folder: &str) -> PathBuf {
    Path::new(&std::env::var_os("PERFMON_CORPUS").expect("PERFMON_CORPUS names the outside data"))
        .join(folder)
}

/// The files of a corpus folder whose names end in `suffix`. There is at least one.
pub fn corpus_files(folder: &str, suffix: &str) -> Vec<PathBuf> {
    let paths = corpus(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_string_lossy().ends_with(suffix)).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{folder} has no *{suffix}");
    paths
}
