//! The library that Linux maps into every process, and that no file holds.

use std::os::unix::fs::FileExt;

use crate::formats::perf::maps;

/// The name of its mapping.
pub const VDSO: &[u8] = b"[vdso]";
/// The key of the attribute in which a trace holds it.
pub const ATTRIBUTE: &str = "vdso";
/// It has to fit into one packet.
const MAX_BYTES: u64 = 48 << 10;

pub fn of_this_process() -> Option<Vec<u8>> {
    let text = std::fs::read("/proc/self/maps").ok()?;
    let image =
        maps::images(0, &text).find(|image| image.name == VDSO && image.len <= MAX_BYTES)?;
    let mut bytes = vec![0; image.len as usize];
    std::fs::File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, image.start).ok()?;
    Some(bytes)
}
