//! How long a sample with its stack keeps a guest waiting, as a relay in front of the stub sees it.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use perfmon_qemu_tests::command::{DEADLINE, output_within};
use perfmon_qemu_tests::setup::{self, Tool};
use perfmon_qemu_tests::{build, plain};

use super::output::row;

const SAMPLES: usize = 1000;
const INTERRUPT: u8 = 3;

pub fn sample_pause() -> Result<()> {
    setup::c_compilers()?;
    setup::tools(&[Tool("gdb-multiarch", &["gdb-multiarch"])])?;
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    plain::AARCH64.build(&folder.join("kernel.elf"), "")?;

    let mut ours = Command::new(build::release_perfmon()?);
    ours.args(["sample", "--method", "pause", "--gdb", "./relay", "--elf", "kernel.elf"]);
    row("sample-pause", median_pause(folder, &mut ours, false)?, "microseconds");

    std::fs::write(
        folder.join("script"),
        "target remote ./relay\nwhile 1\ncontinue\nbacktrace\nend\n",
    )?;
    let mut gdb = Command::new("gdb-multiarch");
    gdb.args(["-nx", "-batch", "-x", "script", "kernel.elf"]);
    row("sample-pause-gdb", median_pause(folder, &mut gdb, true)?, "microseconds");
    Ok(())
}

fn median_pause(folder: &Path, client: &mut Command, interrupts: bool) -> Result<f64> {
    let mut qemu = plain::AARCH64.qemu(Path::new("kernel.elf"), false);
    let mut qemu =
        qemu.args(["-gdb", "unix:gdb,server=on,wait=off"]).current_dir(folder).spawn()?;
    let (listener, stub) = (UnixListener::bind(folder.join("relay"))?, folder.join("gdb"));
    let (done, pauses) = channel();
    std::thread::spawn(move || {
        let stub = loop {
            std::thread::sleep(Duration::from_millis(100));
            if let Ok(stub) = UnixStream::connect(&stub) {
                break stub;
            }
        };
        done.send(listener.accept().and_then(|(client, _)| relay(client, stub, interrupts)))
    });
    let ran = output_within(client.current_dir(folder), DEADLINE);
    qemu.kill()?;
    qemu.wait()?;
    ["relay", "gdb"].iter().for_each(|name| _ = std::fs::remove_file(folder.join(name)));
    ran?;
    let mut pauses = pauses.recv_timeout(Duration::from_secs(5))??;
    ensure!(pauses.len() == SAMPLES, "the client left after {} samples", pauses.len());
    pauses.sort();
    Ok(pauses[SAMPLES / 2].as_secs_f64() * 1e6)
}

/// Times each pause from the request to stop to the request to go on. With `interrupts`, the relay
/// makes the first of those itself, a millisecond after the second, so that a script need not.
fn relay(
    mut client: UnixStream,
    mut stub: UnixStream,
    interrupts: bool,
) -> std::io::Result<Vec<Duration>> {
    let (mut answers, mut to_client) = (stub.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut answers, &mut to_client));
    let (mut pauses, mut stopped, mut bytes) = (Vec::new(), None::<Instant>, [0; 4096]);
    // A pause that reads no registers only changes the size of blocks.
    let mut is_sample = false;
    while pauses.len() < SAMPLES {
        let len @ 1.. = client.read(&mut bytes)? else { break };
        let has = |text: &[u8]| bytes[..len].windows(text.len()).any(|window| window == text);
        if has(&[INTERRUPT]) {
            stopped = Some(Instant::now());
        }
        is_sample |= has(b"$g#");
        let goes_on = has(b"$c#") || has(b"$vCont;c");
        let pause = stopped.take_if(|_| goes_on).map(|stopped| stopped.elapsed());
        pauses.extend(pause.filter(|_| std::mem::take(&mut is_sample)));
        stub.write_all(&bytes[..len])?;
        if goes_on && interrupts {
            std::thread::sleep(Duration::from_millis(1));
            stopped = Some(Instant::now());
            stub.write_all(&[INTERRUPT])?;
        }
    }
    client.shutdown(std::net::Shutdown::Both)?;
    Ok(pauses)
}
