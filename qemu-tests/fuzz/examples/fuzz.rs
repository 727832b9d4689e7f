//! The fuzzer that `cargo xtask fuzz` builds. Built plainly, it writes the seeds of the target
//! `PERFMON_FUZZ` into a folder, or runs the input in a file.

#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

use perfmon_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("PERFMON_FUZZ").unwrap_or_default();
    Target::named(&name).expect("PERFMON_FUZZ names a target")
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET.run(input));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let path = std::path::PathBuf::from(std::env::args_os().nth(1).expect("a path"));
    if path.is_file() {
        return std::fs::read(path).map(|input| TARGET.run(&input));
    }
    std::fs::create_dir_all(&path)?;
    let mut seeds = perfmon_fuzz::seeds(&TARGET).into_iter().enumerate();
    seeds.try_for_each(|(index, seed)| std::fs::write(path.join(format!("seed-{index}")), seed))
}
