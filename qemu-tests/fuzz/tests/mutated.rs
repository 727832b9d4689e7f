//! Runs every fuzz target on seeded changes to its seeds, within 1 GiB of memory. A panic, or an
//! allocation past the cap, ends the process.

use std::fs::File;

use perfmon_fuzz::{TARGETS, seeds};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::stdio::{dup2_stderr, dup2_stdout};

const RUNS: u64 = 300;

fn main() -> std::io::Result<()> {
    setrlimit(Resource::Data, Rlimit { current: Some(1 << 30), maximum: Some(1 << 30) })?;
    let (errors, null) = (rustix::io::dup(std::io::stderr())?, File::create("/dev/null")?);
    dup2_stdout(&null)?;
    dup2_stderr(&null)?;
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let _ = dup2_stderr(&errors);
        report_panic(panic);
    }));

    for target in &TARGETS {
        let seeds = seeds(target);
        for seed in 0..RUNS {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut input = seeds[random.usize(..seeds.len())].clone();
            for _ in 0..random.u8(1..4) {
                // Runs of high bytes are what makes a length or count huge.
                let (at, byte) = (random.usize(1..input.len()), [0, 0x7f, 0xff, random.u8(..)]);
                let len = random.usize(1..9).min(input.len() - at);
                input[at..at + len].fill(byte[random.usize(..4)]);
            }
            let ran = std::panic::catch_unwind(|| target.run(&input));
            assert!(ran.is_ok(), "the target {} failed with seed {seed}", target.name);
        }
    }
    Ok(())
}
