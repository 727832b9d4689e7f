//! The command's end of the channel.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;

use memmap2::MmapRaw;

use crate::blocks::Oracle;
use crate::channel::{Counter, Failure, MAX_BLOCKS, Shared, TARGETS, UNSET_API};
use crate::follower::Follower;
use crate::lanes::Lanes;

/// The plugin's file, for a QEMU with this version of the plugin interface. `None` in a command that
/// was built for another machine.
pub fn plugin(api: u32) -> Option<Vec<u8>> {
    let mut file = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so")).to_vec();
    let at = memchr::memmem::find(&file, &UNSET_API.to_ne_bytes())?;
    file[at..][..4].copy_from_slice(&api.to_ne_bytes());
    Some(file)
}

/// What the plugin has found itself in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// One of [`TARGETS`].
    pub target: &'static str,
    /// The most CPUs that it can have.
    pub cpus: u16,
    /// Without that, it cannot tell where interrupts are masked.
    pub reads_registers: bool,
}

/// The events of one QEMU.
#[derive(Debug)]
pub struct Feed {
    path: PathBuf,
    /// Once it is unlocked, the plugin waits for us no more.
    _lock: File,
    memory: Option<Memory>,
}

#[derive(Debug)]
struct Memory {
    /// The plugin keeps it locked.
    file: File,
    map: MmapRaw,
    lanes: Lanes,
}

fn shared(map: &MmapRaw) -> io::Result<Shared<'_>> {
    // SAFETY: the mapping is aligned and this long, and both sides use atomics alone. Its file is in
    // a private folder, where nobody shortens it.
    let words =
        unsafe { std::slice::from_raw_parts(map.as_ptr().cast::<AtomicU32>(), map.len() / 4) };
    Shared::new(words).ok_or_else(nonsense)
}

fn nonsense() -> io::Error {
    io::Error::other("what the plugin sent makes no sense, which is a fault of perfmon's")
}

impl Feed {
    /// Makes the file `path` for a plugin to find. The plugin makes its own beside it.
    pub fn new(path: &Path) -> io::Result<Self> {
        let lock = File::create_new(path)?;
        lock.lock()?;
        Ok(Self { path: path.into(), _lock: lock, memory: None })
    }

    /// What the plugin has to be given. `is_parallel` says that each CPU has a thread of its own.
    pub fn arguments(&self, is_parallel: bool, counters: &[Counter]) -> Vec<OsString> {
        let switches = counters.iter().map(|counter| match counter {
            Counter::DeviceAccesses => "devices=on",
            Counter::CacheMisses => "cache=on",
        });
        let switches = switches.chain(is_parallel.then_some("parallel=on")).map(Into::into);
        switches
            .chain([OsString::from_iter(["channel=".as_ref(), self.path.as_os_str()])])
            .collect()
    }

    /// `None` until QEMU has loaded the plugin.
    pub fn machine(&mut self) -> io::Result<Option<Machine>> {
        let memory = match &mut self.memory {
            Some(memory) => memory,
            unopened => {
                let path = self.path.with_extension("shared");
                let file = match File::options().read(true).write(true).open(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                    file => file?,
                };
                // With no name, its pages need never reach the disk.
                fs::remove_file(path)?;
                let map = MmapRaw::map_raw(&file)?;
                let lanes = Lanes::new(shared(&map)?.layout.lanes);
                unopened.insert(Memory { file, map, lanes })
            }
        };
        let layout = shared(&memory.map)?.layout;
        let target = TARGETS.get(layout.target as usize).ok_or_else(nonsense)?;
        let (cpus, reads_registers) = (layout.cpus as u16, layout.reads_registers);
        Ok(Some(Machine { target, cpus, reads_registers }))
    }

    /// Whether QEMU had loaded the plugin and is gone. There may still be events to read.
    pub fn has_ended(&self) -> bool {
        self.memory.as_ref().is_some_and(|memory| memory.file.try_lock_shared().is_ok())
    }

    /// Reads the events so far, or until a slice is due, and says whether there were any.
    ///
    /// # Errors
    /// If the plugin has given up, once all that it sent has been read.
    pub fn read(&mut self, follower: &mut Follower, oracle: &mut dyn Oracle) -> io::Result<bool> {
        let Some(Memory { map, lanes, .. }) = &mut self.memory else { return Ok(false) };
        let shared = shared(map)?;
        let failure = shared.failure();
        let has_read = lanes.read(shared, follower, oracle).ok_or_else(nonsense)?;
        let Some(failure) = failure.filter(|_| !has_read) else { return Ok(has_read) };
        Err(io::Error::other(match failure {
            Failure::TooMuchCode => {
                format!("the guest ran over {MAX_BLOCKS} different blocks of code")
            }
            Failure::SeveralThreads => "QEMU's CPUs do not share a thread after all".into(),
            Failure::NoRegisters => "QEMU does not show the registers that are needed".into(),
        }))
    }
}
